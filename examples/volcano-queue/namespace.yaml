apiVersion: v1
kind: Namespace
metadata:
  name: volcano-queue
  labels:
    example.com/own-queue: "true"
