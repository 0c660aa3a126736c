apiVersion: v1
kind: Namespace
metadata:
  name: on-request
