{{/* Objects have fixed names: a cluster has one podoverlay, whatever the release is called. */}}
{{- define "podoverlay.selector" -}}
app.kubernetes.io/name: podoverlay
{{- end }}

{{- define "podoverlay.metadata" -}}
name: {{ .name }}
{{- with .namespace }}
namespace: {{ . }}
{{- end }}
labels:
  {{- include "podoverlay.selector" . | nindent 2 }}
  {{- with .labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Each way has its own Secret, since Helm can't take over the one that cert-manager leaves. */}}
{{- define "podoverlay.tlsSecret" -}}
{{ ternary "podoverlay-issued-tls" "podoverlay-tls" .Values.certManager.enabled }}
{{- end }}

{{/* The operator's variables as JSON, so that each spelling of a flag gives one name. */}}
{{- define "podoverlay.settings" -}}
{{- $settings := dict "PODOVERLAY_WEBHOOK_PORT" "9443" "PODOVERLAY_HTTP_PORT" "8080" }}
{{- range $flag, $value := .Values.settings }}
{{- if not (has ($flag | replace "_" "-" | lower) ($.Files.Get "generated/settings.yaml" | fromYamlArray)) }}
{{- fail (printf "settings: the operator has no flag %s; docs/operations.md lists them" $flag) }}
{{- end }}
{{- $text := kindIs "slice" $value | ternary (join "," $value) $value }}
{{- $_ := set $settings (print "PODOVERLAY_" ($flag | replace "-" "_" | upper)) (toJson $text | trimAll "\"") }}
{{- end }}
{{- $peers := printf "podoverlay-peers.%s.svc:%s" .Release.Namespace $settings.PODOVERLAY_HTTP_PORT }}
{{- merge $settings (dict "PODOVERLAY_PEERS" $peers) | toJson }}
{{- end }}
