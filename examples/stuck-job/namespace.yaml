apiVersion: v1
kind: Namespace
metadata:
  name: stuck-job
