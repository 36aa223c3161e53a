"""Ratchet beside its peers, on the same work."""
