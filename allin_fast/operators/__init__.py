"""The operators I, A and K of one set of features on one graph."""

from .operators import Operators

__all__ = ["Operators"]
