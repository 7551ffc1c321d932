"""Per-task decisions: vehicle CPUs, the backhaul, and reserved CPU."""
