apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: train, namespace: secrets-first}
spec:
  schedulerName: volcano
  tasks:
    - name: trainer
      replicas: 1
      template:
        spec:
          restartPolicy: Never
          initContainers: [{name: download, image: registry.example.com/download:1}]
          containers: [{name: trainer, image: pytorch/pytorch:2.9.0}]
