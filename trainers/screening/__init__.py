"""Ranks many sources cheaply: by resemblance to the target, then by a probe of each one's stage."""
