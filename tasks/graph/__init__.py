"""The nodes of a run, each declared once, and the runners that compute them."""
