"""Choosing an ensemble from stored predictions, and shipping it."""
