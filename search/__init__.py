"""Choosing and running trials."""
