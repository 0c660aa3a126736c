"""What Kubernetes demands of a pod, as tables of rules."""
