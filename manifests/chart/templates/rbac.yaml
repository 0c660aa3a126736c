apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "podoverlay.metadata" (dict "name" "podoverlay" "namespace" .Release.Namespace) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podoverlay.metadata" (dict "name" "podoverlay") | nindent 2 }}
rules:
  {{- .Files.Get "generated/workload-rules.yaml" | fromYamlArray | toYaml | nindent 2 }}
  - apiGroups: [podoverlay.dev]
    resources: [podtemplateoverlays, clusterpodtemplateoverlays, workloadkinds]
    verbs: [get, list, watch]
  - apiGroups: [podoverlay.dev]
    resources: [podtemplateoverlays/status, clusterpodtemplateoverlays/status, workloadkinds/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # To tell whether a pod could start, and why one waits. Without one, only that check is off.
  - apiGroups: [""]
    resources: [nodes, serviceaccounts]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # To tell which overlays the Job of a Pending pod has, or lacks.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  # To tell whether Kueue manages a workload that an overlay has queued.
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list]
  # To tell a controller's request from one that only claims to be.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # To see Volcano's exemption, and the policy that comes with pendingPods.enabled.
  - apiGroups: [admissionregistration.k8s.io]
    resources:
      - validatingwebhookconfigurations
      - validatingadmissionpolicies
      - validatingadmissionpolicybindings
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  # To see which webhooks are called before ours.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [podoverlay-kinds, 00-podoverlay]
    verbs: [patch]
  {{- if not .Values.certManager.enabled }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [podoverlay]
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "podoverlay.metadata" (dict "name" "podoverlay" "namespace" .Release.Namespace) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "podoverlay.tlsSecret" . }}]
    verbs: [list, watch{{ if not .Values.certManager.enabled }}, create, update, patch{{ end }}]
  # Only as dry runs, to ask whether a pod would be valid.
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [podoverlay]
    verbs: [get, update]
{{- range $kind, $namespace := dict "ClusterRole" "" "Role" .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include "podoverlay.metadata" (dict "name" "podoverlay" "namespace" $namespace) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: podoverlay}
subjects:
  - {kind: ServiceAccount, name: podoverlay, namespace: {{ $.Release.Namespace }}}
{{- end }}
