"""Checks of an overlay against the kinds, the other overlays and the workloads that exist."""
