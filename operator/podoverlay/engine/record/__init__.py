"""The annotation that says what overlays did to a workload."""
