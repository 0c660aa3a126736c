# A job as the vision team submits it.
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: train, namespace: vision}
spec:
  entrypoint: python train.py
  rayClusterSpec:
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
