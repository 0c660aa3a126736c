"""Whether a pod can start: the nodes that it fits, and the objects that it names."""
