"""The study of study/README.md: its plan, the running of it, its results and its page."""
