"""The layer, the model and their parts."""
