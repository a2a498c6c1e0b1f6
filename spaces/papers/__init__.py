"""Holds, as data, the published experiments that `taskpick reproduce` reruns."""
