"""Writes a shipped model's folder, and predicts from it."""
