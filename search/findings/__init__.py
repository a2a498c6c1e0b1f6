"""What the trials show: effects, comparisons and the answer."""
