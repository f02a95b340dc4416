"""Answering questions to a database, by boosted trees on its as-of features."""
