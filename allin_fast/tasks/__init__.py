"""What labels mean: their encoding, loss, predictions and metrics."""
