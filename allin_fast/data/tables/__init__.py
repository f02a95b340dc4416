"""A user's own tables as a `Dataset`. See docs/tables.md."""
