"""Solving one step. `stage` chooses between sweeps (`reuse`), `newton` and continuation."""
