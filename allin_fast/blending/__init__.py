"""`transfer --preset best`: the heads' stack, joined with trained networks."""
