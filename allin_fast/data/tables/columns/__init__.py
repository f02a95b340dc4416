"""A class for each kind of column. `kinds` has the list of them, and chooses among them."""
