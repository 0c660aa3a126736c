apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: plain
  namespace: volcano-queue
spec:
  tasks:
    - name: trainer
      replicas: 1
      template:
        spec:
          containers:
            - name: trainer
              image: pytorch/pytorch:2.9.0
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: urgent
  namespace: volcano-queue
spec:
  queue: urgent
  tasks:
    - name: trainer
      replicas: 1
      template:
        spec:
          containers:
            - name: trainer
              image: pytorch/pytorch:2.9.0
