"""Reads medication instructions by rule, and compares two of them."""
