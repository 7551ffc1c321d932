"""Statistics, summaries and output directories."""
