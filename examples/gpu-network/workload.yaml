apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: train, namespace: gpu-network}
spec:
  schedulerName: volcano
  tasks:
    - name: launcher
      replicas: 1
      template:
        spec:
          restartPolicy: Never
          containers: [{name: launcher, image: pytorch/pytorch:2.9.0}]
    - name: trainer
      replicas: 1
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: trainer
              image: pytorch/pytorch:2.9.0
              resources:
                limits: {nvidia.com/gpu: 8, memory: 64Gi}
