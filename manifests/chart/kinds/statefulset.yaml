# A new template starts a rolling update.
apiVersion: podoverlay.dev/v1alpha1
kind: WorkloadKind
metadata:
  name: statefulset
spec:
  resource: {group: apps, version: v1, kind: StatefulSet, plural: statefulsets}
  shortNames: [sts]
  roles:
    - name: pod
      template: spec.template
  changes: Restart
  selector: spec.selector
  claimedVolumes: [spec.volumeClaimTemplates.*.metadata.name]
  restartPolicies: [Always]
  reserved: [spec.selector, spec.volumeClaimTemplates]
  fixed: [spec.serviceName, spec.podManagementPolicy, spec.revisionHistoryLimit]
  fixedUnderKueue: true
  defaults:
    spec.revisionHistoryLimit: 10
    spec.podManagementPolicy: OrderedReady
    spec.persistentVolumeClaimRetentionPolicy.whenDeleted: Retain
    spec.persistentVolumeClaimRetentionPolicy.whenScaled: Retain
  rules:
    - rule: >-
        self.?updateStrategy.?type.orValue('') != 'OnDelete' ||
        !has(self.updateStrategy.rollingUpdate)
      message: the strategy OnDelete can have no rollingUpdate
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podoverlay-kind-statefulset
  labels:
    podoverlay.dev/aggregate-to-operator: "true"
rules:
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, patch]
