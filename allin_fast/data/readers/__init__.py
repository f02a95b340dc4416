"""Public datasets, arrays and PyG's objects, each read into a `Dataset`."""
