"""Public data sets by name, and getting their files."""
