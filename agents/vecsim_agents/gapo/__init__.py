"""GAPO (Zhao et al., 2025): a graph attention policy for each task's target, share and CPU ratio."""
