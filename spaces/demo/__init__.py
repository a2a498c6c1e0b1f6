"""Makes the synthetic sample that `taskpick demo` searches."""
