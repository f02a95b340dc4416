"""A graph's structure: its edges, its batch, and a rank's shard of it."""

from .graph import Graph

__all__ = ["Graph"]
