"""Questions to a database of linked tables, as rows of features that never look ahead."""
