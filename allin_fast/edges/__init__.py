"""Questions about edges, answered by boosted trees: which link comes next, and of what kind."""
