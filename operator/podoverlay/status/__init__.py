"""How workloads and their pods stand with overlays. The reconciler and the commands share this."""
