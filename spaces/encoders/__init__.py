"""Holds the list of known encoders, as data."""
