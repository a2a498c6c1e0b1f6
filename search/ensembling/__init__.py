"""Chooses an ensemble from stored predictions, and ships it."""
