"""Continual reinforcement learning for language-model agents."""
