"""The functions that measure, predict and resolve."""
