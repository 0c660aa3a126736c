apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: asks
  namespace: on-request
  annotations: {example.com/logs: ship, example.com/health-port: "8000"}
spec:
  schedulerName: volcano
  tasks:
    - name: server
      replicas: 1
      template:
        spec:
          restartPolicy: Never
          containers: [{name: server, image: pytorch/pytorch:2.9.0}]
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: plain, namespace: on-request}
spec:
  schedulerName: volcano
  tasks:
    - name: trainer
      replicas: 1
      template:
        spec:
          restartPolicy: Never
          containers: [{name: trainer, image: pytorch/pytorch:2.9.0}]
