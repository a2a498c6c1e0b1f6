"""Knows the devices: which one works, what fits on it, and its kernels."""
