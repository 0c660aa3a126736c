apiVersion: podoverlay.dev/v1alpha1
kind: ClusterPodTemplateOverlay
metadata:
  name: volcano-queue
spec:
  mode: Default
  namespaceSelector:
    matchLabels: {example.com/own-queue: "true"}
  selector:
    kinds: [VolcanoJob]
  variables:
    - name: team
      expression: namespaceObject.metadata.name
  workload:
    spec:
      queue: $(variables.team)
