"""Combines members' predictions into one."""
