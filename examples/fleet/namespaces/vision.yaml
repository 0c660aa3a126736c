apiVersion: v1
kind: Namespace
metadata:
  name: vision
  labels: {example.com/team: vision, example.com/queue: research}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: models, namespace: vision}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 500Gi}}
