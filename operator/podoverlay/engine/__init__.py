"""A workload and overlays in, a workload and a report out. `update.py` is the place to start."""
