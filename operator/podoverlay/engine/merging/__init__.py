"""Merges a set of overlays into a workload, and leaves out those that do not fit."""
