"""Batches that vary with the length, and what runs them."""
