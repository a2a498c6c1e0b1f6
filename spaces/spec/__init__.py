"""Defines the YAML file that describes a search, with one module a section."""
