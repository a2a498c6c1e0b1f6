"""Combining members' predictions into one."""
