"""LySAC, of Wu et al., and the baselines that search its objective slot by slot."""
