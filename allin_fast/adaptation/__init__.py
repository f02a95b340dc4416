"""Pre-training an encoder, and fitting heads on it for a new dataset. See docs/transfer.md."""
