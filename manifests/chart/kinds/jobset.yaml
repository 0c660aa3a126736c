# Each replicated Job is a role.
apiVersion: podoverlay.dev/v1alpha1
kind: WorkloadKind
metadata:
  name: jobset
spec:
  resource: {group: jobset.x-k8s.io, version: v1alpha2, kind: JobSet, plural: jobsets}
  roles:
    - each: spec.replicatedJobs
      nameFrom: name
      template: template.spec.template
  # Its webhook lets only a few pod fields change, and a removed one stays on the Jobs that exist.
  changes: Never
  suspended: object.spec.?suspend.orValue(false)
  finished: >-
    object.?status.?conditions.orValue([]).exists(c,
    c.type in ['Completed', 'Failed'] && c.status == 'True')
  claimedVolumes: [spec.volumeClaimPolicies.*.templates.*.metadata.name]
  restartPolicies: [OnFailure, Never]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podoverlay-kind-jobset
  labels:
    podoverlay.dev/aggregate-to-operator: "true"
rules:
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [get, list, watch, patch]
