"""ALFWorld: household tasks, played from the official game files by an engine in plain Python."""
