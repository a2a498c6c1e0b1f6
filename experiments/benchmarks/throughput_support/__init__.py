"""The contenders and measurements of `throughput.py`."""
