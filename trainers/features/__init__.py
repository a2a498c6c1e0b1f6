"""Compares the two texts of a pair without a transformer, by groups of features."""
