"""Readers of datasets. Each returns a checked `Dataset`."""
