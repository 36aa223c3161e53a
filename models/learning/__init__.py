"""Updates a policy's weights, on one device or under DeepSpeed."""
