"""Continued language-model pretraining of an encoder on unlabelled text."""
