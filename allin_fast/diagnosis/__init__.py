"""What `doctor` finds out about a machine: whether its kernels are right, and how fast."""
