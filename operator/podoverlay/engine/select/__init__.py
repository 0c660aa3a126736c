"""Which overlays select a workload, and which of their patches reach a target."""
