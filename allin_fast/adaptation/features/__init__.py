"""The feature groups that heads see, for nodes, graphs and links."""
