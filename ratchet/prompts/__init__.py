"""What the policy reads, and how its replies are understood."""
