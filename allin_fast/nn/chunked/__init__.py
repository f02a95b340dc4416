"""Encoders on one large graph, a chunk of rows at a time."""
