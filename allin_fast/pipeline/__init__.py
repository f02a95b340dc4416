"""What all runs share: flags, the run loop, checkpoints and output files."""
