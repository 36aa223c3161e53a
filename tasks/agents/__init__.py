"""Trained agents outside their run: finding, evaluating and exporting them."""
