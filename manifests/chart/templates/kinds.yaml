{{- range list "podoverlay-kinds" "00-podoverlay" }}
---
# The operator fills it: for declared kinds, or to be called ahead of webhooks such as Kueue's.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "podoverlay.metadata" (dict "name" .) | nindent 2 }}
  annotations:
    admissions.enforcer/disabled: "true"
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podoverlay.metadata" (dict "name" "podoverlay-kinds") | nindent 2 }}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {podoverlay.dev/aggregate-to-operator: "true"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "podoverlay.metadata" (dict "name" "podoverlay-kinds") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podoverlay-kinds}
subjects:
  - {kind: ServiceAccount, name: podoverlay, namespace: {{ .Release.Namespace }}}
---
# The commands ask the webhook which kinds are on. Bind this for users who may create nothing to ask with.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podoverlay.metadata" (dict "name" "podoverlay-read-kinds") | nindent 2 }}
rules:
  - apiGroups: [podoverlay.dev]
    resources: [workloadkinds]
    verbs: [get, list, watch]
{{- range .Values.kinds | default list | uniq }}
{{- $file := $.Files.Get (printf "kinds/%s.yaml" (lower .)) }}
{{- if not $file }}
{{- $known := list }}
{{- range $path, $_ := $.Files.Glob "kinds/*.yaml" }}
{{- $known = append $known (base $path | trimSuffix ".yaml") }}
{{- end }}
{{- fail (printf "kinds: %q is not in the catalogue, which has %s" . (join ", " $known)) }}
{{- end }}
{{- range splitList "\n---\n" $file }}
{{- $object := fromYaml . }}
{{- $_ := set $object.metadata "labels" (merge (include "podoverlay.selector" $ | fromYaml) ($object.metadata.labels | default dict)) }}
{{- /* Helm can't make an object along with its CRD. So that once, a hook makes it, and marks it
  as the release's for the next upgrade to take over. */}}
{{- if and (eq $object.kind "WorkloadKind") (not ($.Capabilities.APIVersions.Has "podoverlay.dev/v1alpha1/WorkloadKind")) (lookup "v1" "Namespace" "" "kube-system") }}
{{- $_ := set $object.metadata.labels "app.kubernetes.io/managed-by" $.Release.Service }}
{{- $_ := set $object.metadata "annotations" (dict "helm.sh/hook" "post-install,post-upgrade" "meta.helm.sh/release-name" $.Release.Name "meta.helm.sh/release-namespace" $.Release.Namespace) }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
