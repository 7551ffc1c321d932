"""Link models."""
