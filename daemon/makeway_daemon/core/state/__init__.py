"""What a partition knows, and the changes that it can undergo."""
