apiVersion: podoverlay.dev/v1alpha1
kind: PodTemplateOverlay
metadata: {name: gpu-network, namespace: gpu-network}
spec:
  when: container.limit('nvidia.com/gpu') > 0 && container.limit('memory') > 0
  variables:
    - {name: devices, expression: "container.limit('nvidia.com/gpu') * 4"}
    - {name: shmMiB, expression: "container.limit('memory') / 2 / 1024 / 1024"}
  template:
    spec:
      volumes:
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: $(variables.shmMiB)Mi}}
  mainContainer:
    resources:
      limits: {vpc.amazonaws.com/efa: $(variables.devices)}
    volumeMounts: [{name: shm, mountPath: /dev/shm}]
