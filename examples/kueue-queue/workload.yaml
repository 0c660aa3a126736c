apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: notebook
  namespace: kueue-queue
spec:
  headGroupSpec:
    rayStartParams: {}
    template:
      spec:
        containers:
          - name: ray-head
            image: rayproject/ray:2.50.0
