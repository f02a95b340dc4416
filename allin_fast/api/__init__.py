"""The entry points for Python, and applying a saved model."""
