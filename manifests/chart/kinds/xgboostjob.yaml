# The roles are master and worker.
apiVersion: podoverlay.dev/v1alpha1
kind: WorkloadKind
metadata:
  name: xgboostjob
spec:
  resource: {group: kubeflow.org, version: v1, kind: XGBoostJob, plural: xgboostjobs}
  roles:
    - each: spec.xgbReplicaSpecs
      template: template
  mainContainer: [xgboost]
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
  name: podoverlay-kind-xgboostjob
  labels:
    podoverlay.dev/aggregate-to-operator: "true"
rules:
  - apiGroups: [kubeflow.org]
    resources: [xgboostjobs]
    verbs: [get, list, watch, patch]
