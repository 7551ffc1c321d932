"""Formatters, which turn each kind of summary into a Description."""
