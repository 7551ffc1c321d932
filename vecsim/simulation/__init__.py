"""The SimPy processes."""
