"""The kinds that play episodes and turn their rewards into advantages."""
