"""Holds the contenders and measurements of `throughput.py`."""
