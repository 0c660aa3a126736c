apiVersion: v1
kind: Namespace
metadata:
  name: gpu-network
