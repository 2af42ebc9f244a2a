width: 2048
