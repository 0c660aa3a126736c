# The workloads that the examples of selectors in docs/overlays.md are tried on.
apiVersion: v1
kind: Namespace
metadata:
  name: ml
  labels: {tier: production}
---
apiVersion: v1
kind: Namespace
metadata:
  name: lab
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: train
  namespace: ml
  labels: {team: rl}
spec:
  headGroupSpec:
    template:
      spec:
        containers: [{name: ray-head, image: rayproject/ray:2.52.0}]
  workerGroupSpecs:
    - groupName: gpu
      template:
        spec:
          containers:
            - name: ray-worker
              image: rayproject/ray:2.52.0-gpu
              resources:
                limits: {nvidia.com/gpu: 8}
    - groupName: cpu
      template:
        spec:
          containers: [{name: ray-worker, image: rayproject/ray:2.52.0}]
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: serve
  namespace: ml
  labels: {team: vision}
  annotations: {podoverlay.dev/use: debug}
spec:
  tasks:
    - name: server
      replicas: 1
      template:
        metadata:
          labels: {app: vllm}
        spec:
          containers:
            - name: server
              image: vllm/vllm-openai:v0.11.0
              resources:
                limits: {nvidia.com/gpu: 1}
    - name: client
      replicas: 1
      template:
        spec:
          containers: [{name: client, image: example.com/client:1}]
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: eval
  namespace: lab
spec:
  entrypoint: python evaluate.py
  rayClusterSpec:
    headGroupSpec:
      template:
        spec:
          containers: [{name: ray-head, image: rayproject/ray:2.52.0}]
