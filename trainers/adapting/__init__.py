"""Continues an encoder's language-model pretraining on unlabelled text."""
