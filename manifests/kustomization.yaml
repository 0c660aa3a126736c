apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - install.yaml
  # For `pendingPods: Replace`, as the chart value pendingPods.enabled.
  # - pending-pods.yaml
# Point this at the image that you built and pushed with `make image`.
images:
  - name: podoverlay
    newName: podoverlay
