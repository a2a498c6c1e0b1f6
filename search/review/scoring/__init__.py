"""`taskpick score`: predictions in a file against gold labels."""
