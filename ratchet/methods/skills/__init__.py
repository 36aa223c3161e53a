"""The kinds that put skills into prompts, and change the bank of skills."""
