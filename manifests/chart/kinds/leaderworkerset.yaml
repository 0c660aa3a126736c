# With no leaderTemplate, the leader is made from the worker's template.
apiVersion: podoverlay.dev/v1alpha1
kind: WorkloadKind
metadata:
  name: leaderworkerset
spec:
  resource:
    group: leaderworkerset.x-k8s.io
    version: v1
    kind: LeaderWorkerSet
    plural: leaderworkersets
  shortNames: [lws]
  roles:
    - name: leader
      template: spec.leaderWorkerTemplate.leaderTemplate
    - name: worker
      template: spec.leaderWorkerTemplate.workerTemplate
  changes: Restart
  # Each group's StatefulSet is controlled by its leader's pod.
  childLabel: leaderworkerset.sigs.k8s.io/name
  claimedVolumes: [spec.leaderWorkerTemplate.volumeClaimTemplates.*.metadata.name]
  restartPolicies: [Always]
  reserved: [spec.leaderWorkerTemplate.size]
  fixed: [spec.leaderWorkerTemplate.subGroupPolicy]
  fixedUnderKueue: true
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podoverlay-kind-leaderworkerset
  labels:
    podoverlay.dev/aggregate-to-operator: "true"
rules:
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [get, list, watch, patch]
