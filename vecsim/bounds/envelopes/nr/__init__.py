"""The delay bound of an `nr` link; docs/nr-bound.md has the proof."""
