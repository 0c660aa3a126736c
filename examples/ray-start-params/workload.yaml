apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: train
  namespace: ray-start-params
spec:
  headGroupSpec:
    rayStartParams: {}
    template:
      spec:
        containers:
          - name: ray-head
            image: rayproject/ray:2.50.0
  workerGroupSpecs:
    - groupName: cpu
      replicas: 2
      template:
        spec:
          containers:
            - name: ray-worker
              image: rayproject/ray:2.50.0
    - groupName: gpu
      replicas: 2
      rayStartParams: {block: "true"}
      template:
        spec:
          containers:
            - name: ray-worker
              image: rayproject/ray:2.50.0-gpu
              resources:
                limits: {nvidia.com/gpu: 1}
