apiVersion: podoverlay.dev/v1alpha1
kind: ClusterPodTemplateOverlay
metadata: {name: hardening}
spec:
  description: No container gains privileges. A workload that asks for them is refused.
  required: true
  namespaceSelector:
    matchExpressions: [{key: example.com/team, operator: Exists}]
  template:
    spec:
      securityContext: {seccompProfile: {type: RuntimeDefault}}
  allContainers:
    securityContext:
      allowPrivilegeEscalation: false
      capabilities: {drop: [NET_RAW]}
