apiVersion: v1
kind: Namespace
metadata:
  name: speech
  labels: {example.com/team: speech}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: models, namespace: speech}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 500Gi}}
