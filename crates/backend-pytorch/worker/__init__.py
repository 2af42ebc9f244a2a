"""The PyTorch worker. It imports nothing of batchfit's, so that it runs in any Python that has torch."""
