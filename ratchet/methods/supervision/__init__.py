"""The kinds that decide which expert turns are imitated, and at what weight."""
