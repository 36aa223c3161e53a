"""What watches a run and changes none of its results: tracking, the registry, publishing and messages."""
