apiVersion: v1
kind: Namespace
metadata:
  name: ray-start-params
