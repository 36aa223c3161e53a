"""The check of a GPU machine. It imports none of the services, and downloads nothing unless a model is named."""
