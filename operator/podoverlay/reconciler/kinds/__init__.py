"""Watches the workloads of each kind, as WorkloadKinds and CRDs come and go."""
