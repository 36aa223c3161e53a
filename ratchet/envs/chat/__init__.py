"""Environments whose episodes are conversations in the model's own chat template."""
