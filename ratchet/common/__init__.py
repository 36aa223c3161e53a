"""What every other package builds on: errors, settings, progress, seeds, and safe text."""
