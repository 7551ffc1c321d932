"""Soft actor-critic, and the controller that uses it to keep measured misses under their targets."""
