"""The pocket model, which stands in for a pretrained one on a laptop."""
