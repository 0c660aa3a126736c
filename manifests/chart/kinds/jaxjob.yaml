# The only role is worker.
apiVersion: podoverlay.dev/v1alpha1
kind: WorkloadKind
metadata:
  name: jaxjob
spec:
  resource: {group: kubeflow.org, version: v1, kind: JAXJob, plural: jaxjobs}
  roles:
    - each: spec.jaxReplicaSpecs
      template: template
  mainContainer: [jax]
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
  name: podoverlay-kind-jaxjob
  labels:
    podoverlay.dev/aggregate-to-operator: "true"
rules:
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs]
    verbs: [get, list, watch, patch]
