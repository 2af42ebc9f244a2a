"""Sizes for a Lightning run."""
