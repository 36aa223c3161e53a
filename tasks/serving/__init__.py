"""An agent at work after its training: behind an endpoint, as an MLflow model, or in the loop of its user."""
