"""What a run holds open: its environments, and the samplers and learners in this process or on Ray."""
