apiVersion: podoverlay.dev/v1alpha1
kind: PodTemplateOverlay
metadata:
  name: object-store
  namespace: ray-start-params
spec:
  roles:
    - withResources: [nvidia.com/gpu]
      roleSpec:
        rayStartParams:
          object-store-memory: "20000000000"
