"""Heads on feature groups, and the stack that joins them."""

from .heads import Heads

__all__ = ["Heads"]
