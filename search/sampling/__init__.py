"""Chooses what to try next: the space, the score model and the strategies."""
