"""Runs BERT-like encoders by a shorter path, with a CPU's sequences packed into blocks."""
