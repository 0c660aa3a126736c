"""Takes a workload that exists from its recorded overlays toward the desired ones."""
