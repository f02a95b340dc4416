"""Running one job on several processes, which are called ranks."""
