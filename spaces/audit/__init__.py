"""What happens between reading and training: splits, leaks and label distributions."""
