# The roles are launcher and worker. This is the MPI Operator's kind, not the one of version v1.
apiVersion: podoverlay.dev/v1alpha1
kind: WorkloadKind
metadata:
  name: mpijob
spec:
  resource: {group: kubeflow.org, version: v2beta1, kind: MPIJob, plural: mpijobs}
  roles:
    - each: spec.mpiReplicaSpecs
      template: template
  # Its launcher outlasts a suspension, so a change would reach the workers alone.
  changes: Never
  suspended: object.spec.?runPolicy.?suspend.orValue(false)
  finished: >-
    object.?status.?conditions.orValue([]).exists(c,
    c.type in ['Succeeded', 'Failed'] && c.status == 'True')
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podoverlay-kind-mpijob
  labels:
    podoverlay.dev/aggregate-to-operator: "true"
rules:
  - apiGroups: [kubeflow.org]
    resources: [mpijobs]
    verbs: [get, list, watch, patch]
