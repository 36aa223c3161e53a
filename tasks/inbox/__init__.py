"""Learns from what arrives after training: each batch of new rows becomes one more stage from the champion."""
