"""The kinds on the five axes of a method."""
