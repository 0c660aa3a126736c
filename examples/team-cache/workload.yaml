apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: train, namespace: team-cache}
spec:
  schedulerName: volcano
  tasks:
    - name: trainer
      replicas: 1
      template:
        spec:
          restartPolicy: Never
          containers: [{name: trainer, image: pytorch/pytorch:2.9.0}]
