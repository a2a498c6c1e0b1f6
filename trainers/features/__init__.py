"""Groups of features that compare the two texts of a pair without a transformer."""
