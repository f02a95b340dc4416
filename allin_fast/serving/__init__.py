"""Answering for new nodes from what a graph's nodes hold, without the graph."""
