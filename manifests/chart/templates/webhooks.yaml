{{- $unwatched := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (list "kube-system" .Release.Namespace | uniq) }}
{{- range $kind, $path := dict "Mutating" "/mutate" "Validating" "/validate" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}WebhookConfiguration
metadata:
  {{- include "podoverlay.metadata" (dict "name" "podoverlay") | nindent 2 }}
  annotations:
    # AKS would rewrite each namespaceSelector, which the next upgrade then conflicts with.
    admissions.enforcer/disabled: "true"
    {{- if $.Values.certManager.enabled }}
    cert-manager.io/inject-ca-from: {{ $.Release.Namespace }}/podoverlay
    {{- end }}
webhooks:
  {{- range $.Files.Get (printf "generated/%s-webhooks.yaml" (lower $kind)) | fromYamlArray }}
  {{- $own := dig "clientConfig" "service" "path" $path . }}
  {{- $_ := set . "clientConfig" (dict "service" (dict "name" "podoverlay" "namespace" $.Release.Namespace "path" $own)) }}
  {{- if ne $own "/validate" }}
  {{- $_ := set . "namespaceSelector" (merge (dict "matchExpressions" (list $unwatched)) (.namespaceSelector | default dict)) }}
  {{- end }}
  {{- list . | toYaml | nindent 2 }}
  {{- end }}
{{- end }}
