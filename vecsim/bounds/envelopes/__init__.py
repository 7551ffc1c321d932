"""The `mgf` bound for any source with an envelope, and for priority, EDF, shared cores, copies and dropping.

docs/envelope-bounds.md has the proofs.
"""
