"""Fitting a model to a dataset, and what a run leaves behind."""
