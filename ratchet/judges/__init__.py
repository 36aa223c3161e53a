"""Judges of single actions, for the credit axis."""
