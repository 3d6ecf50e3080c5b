"""The expected gain of one design: simulated trials, and three ways to find the gain in each."""
