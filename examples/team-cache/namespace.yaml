apiVersion: v1
kind: Namespace
metadata:
  name: team-cache
  labels:
    cost-centre: cc-4711
