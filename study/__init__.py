"""The study of docs/study.md: its plan, the running of it, its results and its page."""
