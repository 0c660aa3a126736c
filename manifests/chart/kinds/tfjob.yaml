# The roles are chief, master, ps, worker and evaluator.
apiVersion: podoverlay.dev/v1alpha1
kind: WorkloadKind
metadata:
  name: tfjob
spec:
  resource: {group: kubeflow.org, version: v1, kind: TFJob, plural: tfjobs}
  roles:
    - each: spec.tfReplicaSpecs
      template: template
  mainContainer: [tensorflow]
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
  name: podoverlay-kind-tfjob
  labels:
    podoverlay.dev/aggregate-to-operator: "true"
rules:
  - apiGroups: [kubeflow.org]
    resources: [tfjobs]
    verbs: [get, list, watch, patch]
