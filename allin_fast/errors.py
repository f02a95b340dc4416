"""The error that commands show without a traceback."""


class InputError(ValueError):
    """Something that the user can put right: a file, a flag or a dataset's name."""
