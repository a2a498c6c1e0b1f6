"""Computes scores, their intervals and comparisons."""
