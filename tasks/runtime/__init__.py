"""What one configuration holds open while it is worked on, and the identities from which keys are made."""
