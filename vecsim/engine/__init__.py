"""The simulation: SimPy processes that keep the clock, and compiled kernels that move the tasks."""
