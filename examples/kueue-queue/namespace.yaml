apiVersion: v1
kind: Namespace
metadata:
  name: kueue-queue
  labels:
    example.com/default-queue: research
