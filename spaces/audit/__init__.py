"""This package does what comes between reading and training: splits, leaks and distributions."""
