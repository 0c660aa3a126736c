apiVersion: podoverlay.dev/v1alpha1
kind: ClusterPodTemplateOverlay
metadata: {name: hardening}
spec:
  description: No process gains privileges, and a privileged container is refused.
  required: true
  namespaceSelector:
    matchExpressions: [{key: example.com/team, operator: Exists}]
  template: &pod
    spec:
      securityContext: {seccompProfile: {type: RuntimeDefault}}
  allContainers: &containers
    securityContext:
      allowPrivilegeEscalation: false
      capabilities: {drop: [NET_RAW]}
  auxiliary:
    - {tasks: [submitter], template: *pod, allContainers: *containers}
