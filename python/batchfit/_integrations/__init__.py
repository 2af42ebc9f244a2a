"""What sets other libraries' batch sizes: transformers' Trainer and Lightning."""
