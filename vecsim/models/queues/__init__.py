"""Queue disciplines."""
