"""Conversations with tools, in a model's own chat template."""
