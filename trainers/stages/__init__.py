"""Trains an encoder on sources, and caches and merges what it learned."""
