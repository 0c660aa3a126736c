"""Kueue's part in a workload: its queue, and what admission adds to its templates."""
