# The roles are master and worker.
apiVersion: podoverlay.dev/v1alpha1
kind: WorkloadKind
metadata:
  name: pytorchjob
spec:
  resource: {group: kubeflow.org, version: v1, kind: PyTorchJob, plural: pytorchjobs}
  roles:
    - each: spec.pytorchReplicaSpecs
      template: template
  mainContainer: [pytorch]
  changes: NewPods
  suspended: object.spec.?runPolicy.?suspend.orValue(false)
  finished: >-
    object.?status.?conditions.orValue([]).exists(c,
    c.type in ['Succeeded', 'Failed'] && c.status == 'True')
  fixed: [spec.runPolicy.managedBy, spec.runPolicy.schedulingPolicy.queue]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podoverlay-kind-pytorchjob
  labels:
    podoverlay.dev/aggregate-to-operator: "true"
rules:
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs]
    verbs: [get, list, watch, patch]
