"""The peer of `search_speed.py`."""
