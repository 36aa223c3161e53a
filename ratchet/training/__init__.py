"""Rollouts, the training loop and evaluation, with no tensor in sight."""
