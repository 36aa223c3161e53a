"""ScienceWorld, on its real simulator."""
