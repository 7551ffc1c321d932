"""Readers of YAML, traces, site lists and SUMO files."""
