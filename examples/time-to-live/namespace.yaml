apiVersion: v1
kind: Namespace
metadata:
  name: time-to-live
