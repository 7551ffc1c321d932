"""Channel models."""
