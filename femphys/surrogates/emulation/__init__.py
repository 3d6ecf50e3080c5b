"""Stand-ins that pick their own runs: a polynomial, and for rough models patches or ridges."""
