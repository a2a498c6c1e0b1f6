"""The synthetic sample that `taskpick demo` searches."""
