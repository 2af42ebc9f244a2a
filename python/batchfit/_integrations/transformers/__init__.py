"""Sizes and plans for the Trainer of transformers, and for those that are built on it."""
