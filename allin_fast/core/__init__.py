"""Tensor and file basics, which know nothing of graphs."""
