# A new template starts a rolling update.
apiVersion: podoverlay.dev/v1alpha1
kind: WorkloadKind
metadata:
  name: deployment
spec:
  resource: {group: apps, version: v1, kind: Deployment, plural: deployments}
  shortNames: [deploy]
  roles:
    - name: pod
      template: spec.template
  changes: Restart
  selector: spec.selector
  restartPolicies: [Always]
  reserved: [spec.selector, spec.paused]
  defaults:
    spec.revisionHistoryLimit: 10
    spec.progressDeadlineSeconds: 600
    spec.strategy.rollingUpdate.maxSurge: 25%
    spec.strategy.rollingUpdate.maxUnavailable: 25%
  rules:
    - rule: self.?strategy.?type.orValue('') != 'Recreate' || !has(self.strategy.rollingUpdate)
      message: the strategy Recreate can have no rollingUpdate
    - rule: self.?progressDeadlineSeconds.orValue(600) > self.?minReadySeconds.orValue(0)
      message: progressDeadlineSeconds must be more than minReadySeconds
    - rule: >-
        ['maxSurge', 'maxUnavailable'].exists(key,
        !(string(self.?strategy.?rollingUpdate[?key].orValue(1)) in ['0', '0%']))
      message: maxSurge and maxUnavailable can't both be 0
    - rule: self.?revisionHistoryLimit.orValue(0) >= 0 && self.?minReadySeconds.orValue(0) >= 0
      message: revisionHistoryLimit and minReadySeconds can't be negative
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podoverlay-kind-deployment
  labels:
    podoverlay.dev/aggregate-to-operator: "true"
rules:
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, patch]
