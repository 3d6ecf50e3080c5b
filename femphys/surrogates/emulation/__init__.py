"""Stand-ins that pick their own runs: a polynomial, and a patchwork for rough models."""
