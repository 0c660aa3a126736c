apiVersion: podoverlay.dev/v1alpha1
kind: ClusterPodTemplateOverlay
metadata: {name: placement}
spec:
  description: Roles that ask for a GPU run in the GPU pool, and all others in the CPU pool.
  namespaceSelector:
    matchExpressions: [{key: example.com/team, operator: Exists}]
  roles:
    - withResources: [nvidia.com/gpu]
      template:
        spec:
          nodeSelector: {pool: gpu}
          tolerations: [{key: nvidia.com/gpu, operator: Exists}]
    - withoutResources: [nvidia.com/gpu]
      template: {spec: {nodeSelector: {pool: cpu}}}
  auxiliary:
    - tasks: [submitter]
      template: {spec: {nodeSelector: {pool: cpu}}}
