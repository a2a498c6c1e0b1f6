"""The published experiments that `taskpick reproduce` reruns, as data."""
