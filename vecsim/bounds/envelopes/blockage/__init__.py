"""The general bound at a site where one link has Markov blockage. docs/blockage-bound.md has the proof."""
