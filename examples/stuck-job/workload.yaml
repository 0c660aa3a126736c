apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: train
  namespace: stuck-job
spec:
  headGroupSpec:
    template:
      spec:
        containers: [{name: ray-head, image: rayproject/ray:2.52.0}]
  workerGroupSpecs:
    - groupName: gpu
      replicas: 2
      template:
        spec:
          containers:
            - name: ray-worker
              image: rayproject/ray:2.52.0-gpu
              resources:
                limits: {nvidia.com/gpu: 1}
