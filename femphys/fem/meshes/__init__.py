"""Meshes: reading them, sharing them among ranks, and finding places in them."""
