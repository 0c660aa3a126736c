{{- if (.Values.networkPolicy).enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "podoverlay.metadata" (dict "name" "podoverlay" "namespace" .Release.Namespace) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "podoverlay.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: webhook, protocol: TCP}]
      from:
        {{- required "networkPolicy.apiServer: say where the API server calls from, or no workload could be created" (.Values.networkPolicy.apiServer | default nil) | toYaml | nindent 8 }}
    - ports: [{port: http, protocol: TCP}]
      from:
        - podSelector:
            matchLabels:
              {{- include "podoverlay.selector" . | nindent 14 }}
        {{- with .Values.networkPolicy.metrics }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
