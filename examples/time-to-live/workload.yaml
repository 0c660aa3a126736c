apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tune
  namespace: time-to-live
spec:
  entrypoint: python tune.py
  rayClusterSpec:
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray-head
              image: rayproject/ray:2.50.0
---
apiVersion: batch/v1
kind: Job
metadata:
  name: checkpoint-gc
  namespace: time-to-live
  labels:
    determined.ai/task_type: CHECKPOINT_GC
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: determined-container
          image: determinedai/pytorch-ngc:0.38.0
