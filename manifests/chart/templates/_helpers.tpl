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
