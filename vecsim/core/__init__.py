"""Errors, units, field types, random numbers and compilation. It imports nothing else of vecsim."""
