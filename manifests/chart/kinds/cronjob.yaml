# A new template reaches the next Job.
apiVersion: podoverlay.dev/v1alpha1
kind: WorkloadKind
metadata:
  name: cronjob
spec:
  resource: {group: batch, version: v1, kind: CronJob, plural: cronjobs}
  shortNames: [cj]
  roles:
    - name: pod
      template: spec.jobTemplate.spec.template
  changes: NewPods
  restartPolicies: [OnFailure, Never]
  reserved:
    - spec.jobTemplate.spec.selector
    - spec.jobTemplate.spec.manualSelector
    - spec.jobTemplate.spec.completionMode
  defaults:
    spec.concurrencyPolicy: Allow
    spec.successfulJobsHistoryLimit: 3
    spec.failedJobsHistoryLimit: 1
  rules:
    - rule: >-
        !has(self.jobTemplate.spec.podFailurePolicy) ||
        self.jobTemplate.spec.template.spec.restartPolicy == 'Never'
      message: a podFailurePolicy needs restartPolicy Never
    - rule: >-
        !has(self.jobTemplate.spec.backoffLimitPerIndex) ||
        self.jobTemplate.spec.?completionMode.orValue('') == 'Indexed'
      message: backoffLimitPerIndex needs completionMode Indexed
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podoverlay-kind-cronjob
  labels:
    podoverlay.dev/aggregate-to-operator: "true"
rules:
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [get, list, watch, patch]
