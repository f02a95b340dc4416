"""The commands: their flags, and all that touches the whole process."""
