{{- if .Values.certManager.enabled }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "podoverlay.metadata" (dict "name" "podoverlay-root" "namespace" .Release.Namespace) | nindent 2 }}
spec:
  selfSigned: {}
---
# A lasting authority, so that renewing the serving certificate leaves the caBundle as it is.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "podoverlay.metadata" (dict "name" "podoverlay-ca" "namespace" .Release.Namespace) | nindent 2 }}
spec:
  isCA: true
  commonName: podoverlay
  duration: 87600h
  secretName: podoverlay-ca
  issuerRef: {name: podoverlay-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "podoverlay.metadata" (dict "name" "podoverlay" "namespace" .Release.Namespace) | nindent 2 }}
spec:
  ca: {secretName: podoverlay-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "podoverlay.metadata" (dict "name" "podoverlay" "namespace" .Release.Namespace) | nindent 2 }}
spec:
  dnsNames: [podoverlay.{{ .Release.Namespace }}.svc]
  secretName: {{ include "podoverlay.tlsSecret" . }}
  issuerRef: {name: podoverlay}
{{- /* An earlier chart had cert-manager write this name. The operator can use what that left. */}}
{{- else if not (lookup "v1" "Secret" .Release.Namespace "podoverlay-tls" | dig "metadata" "annotations" "cert-manager.io/certificate-name" "") }}
# The operator fills it.
apiVersion: v1
kind: Secret
metadata:
  {{- include "podoverlay.metadata" (dict "name" "podoverlay-tls" "namespace" .Release.Namespace) | nindent 2 }}
{{- end }}
