"""Heads, the training loop and saved models."""
