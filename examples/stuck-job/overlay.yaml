apiVersion: podoverlay.dev/v1alpha1
kind: PodTemplateOverlay
metadata:
  name: gpu-access
  namespace: stuck-job
spec:
  pendingPods: Replace
  roles:
    - withResources: [nvidia.com/gpu]
      template:
        spec:
          tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
