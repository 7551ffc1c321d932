"""Vehicles followed one by one: positions, coverage, handover, blockage, contention and failures."""
