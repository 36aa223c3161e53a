"""Rollouts, the training loop and evaluation. Nothing here imports torch."""
