"""The pure step: a workload and overlays in, a workload and a report out."""
