# A new template starts a rolling update.
apiVersion: podoverlay.dev/v1alpha1
kind: WorkloadKind
metadata:
  name: daemonset
spec:
  resource: {group: apps, version: v1, kind: DaemonSet, plural: daemonsets}
  shortNames: [ds]
  roles:
    - name: pod
      template: spec.template
  changes: Restart
  selector: spec.selector
  restartPolicies: [Always]
  reserved: [spec.selector]
  defaults:
    spec.revisionHistoryLimit: 10
    spec.updateStrategy.type: RollingUpdate
    spec.updateStrategy.rollingUpdate.maxSurge: 0
    spec.updateStrategy.rollingUpdate.maxUnavailable: 1
  rules:
    - rule: >-
        self.?updateStrategy.?type.orValue('') == 'OnDelete' ||
        (string(self.?updateStrategy.?rollingUpdate.?maxSurge.orValue(0)) in ['0', '0%']) !=
        (string(self.?updateStrategy.?rollingUpdate.?maxUnavailable.orValue(1)) in ['0', '0%'])
      message: just one of maxSurge and maxUnavailable must be 0
    - rule: self.?revisionHistoryLimit.orValue(0) >= 0 && self.?minReadySeconds.orValue(0) >= 0
      message: revisionHistoryLimit and minReadySeconds can't be negative
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podoverlay-kind-daemonset
  labels:
    podoverlay.dev/aggregate-to-operator: "true"
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get, list, watch, patch]
