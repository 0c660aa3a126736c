apiVersion: v1
kind: Service
metadata:
  {{- include "podoverlay.metadata" (dict "name" "podoverlay" "namespace" .Release.Namespace) | nindent 2 }}
spec:
  selector:
    {{- include "podoverlay.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
# Every replica by its address, for metrics and for the notices that replicas send each other.
apiVersion: v1
kind: Service
metadata:
  {{- include "podoverlay.metadata" (dict "name" "podoverlay-peers" "namespace" .Release.Namespace) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "podoverlay.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ (include "podoverlay.settings" . | fromJson).PODOVERLAY_HTTP_PORT }}, targetPort: http}
