"""Speed benchmarks that time Ratchet and a baseline on the same work."""
