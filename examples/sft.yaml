model_name_or_path: llama-3.1-8b  # a preset; a hub id works too
dtype: bfloat16
use_peft: true
max_length: 2048
per_device_train_batch_size: auto
