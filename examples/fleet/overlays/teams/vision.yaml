apiVersion: podoverlay.dev/v1alpha1
kind: PodTemplateOverlay
metadata: {name: nccl, namespace: vision}
spec:
  description: The vision team's own settings for NCCL.
  roles:
    - withResources: [nvidia.com/gpu]
      mainContainer:
        env: [{name: NCCL_ALGO, value: Tree}]
