"""What is checked before training: the settings, the environments and the data."""
