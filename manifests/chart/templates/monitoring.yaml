{{- if .Values.monitoring.enabled }}
{{- $metadata := dict "name" "podoverlay" "namespace" .Release.Namespace "labels" .Values.monitoring.labels }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "podoverlay.metadata" $metadata | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "podoverlay.selector" . | nindent 6 }}
  endpoints:
    - port: http
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "podoverlay.metadata" $metadata | nindent 2 }}
spec:
  groups:
    - name: podoverlay
      rules:
        - alert: PodoverlayDown
          expr: absent(podoverlay_ready == 1)
          for: 2m
          labels: {severity: critical}
          annotations: {summary: "No replica is ready, so Ray workloads and Volcano Jobs can't be created."}
        - alert: PodoverlayAdmissionsFailing
          expr: sum(rate(podoverlay_admissions_total{result="failed"}[5m])) > 0
          for: 5m
          labels: {severity: critical}
          annotations: {summary: "Admission requests fail. The operator's log has the cause."}
        - alert: PodoverlayAdmissionsSlow
          expr: histogram_quantile(0.99, sum by (le) (rate(podoverlay_admission_duration_seconds_bucket[10m]))) > 1
          for: 15m
          labels: {severity: warning}
          annotations: {summary: "One admission in a hundred takes more than a second."}
        - alert: PodoverlayNoLeader
          expr: max(podoverlay_leader) == 0
          for: 5m
          labels: {severity: warning}
          annotations: {summary: "No replica holds the Lease, so existing workloads don't follow overlays."}
        - alert: PodoverlayReconcilerFailing
          expr: sum(increase(podoverlay_reconciler_failures_total[10m])) > 0
          labels: {severity: warning}
          annotations: {summary: "A leader's reconciler failed, so it gave up the Lease. Its log has the place."}
        - alert: PodoverlayNotReconciling
          expr: max(podoverlay_leader) == 1 and max(podoverlay_reconciling) == 0
          for: 10m
          labels: {severity: warning}
          annotations: {summary: "The leader's reconciler has not started, so existing workloads don't follow overlays."}
        - alert: PodoverlayKindUnreadable
          expr: max by (kind) (podoverlay_kind_unreadable) > 0
          for: 10m
          labels: {severity: warning}
          annotations: {summary: "The reconciler can't list one kind of workload, or pods. The leader's log has the cause."}
        - alert: PodoverlayQueueStuck
          expr: min_over_time(podoverlay_queue_depth[30m]) > 0
          labels: {severity: warning}
          annotations: {summary: "Some workloads have waited for the reconciler for half an hour."}
        - alert: PodoverlayOverlayStalled
          expr: max(podoverlay_overlays{state="stalled"}) > 0
          for: 15m
          labels: {severity: warning}
          annotations: {summary: "An overlay is invalid or forbidden. `podoverlay validate -A` says which."}
        - alert: PodoverlayOverlayDegraded
          expr: max by (overlay_namespace, overlay) (podoverlay_overlay_degraded) > 0
          labels: {severity: warning}
          annotations: {summary: "Overlay {{ "{{ $labels.overlay }}" }} keeps pods from starting. Its status names the field, and the runbook in docs/operations.md says how to take it back."}
        - alert: PodoverlayStuckPods
          expr: max(podoverlay_stuck_pods) > 0
          for: 15m
          labels: {severity: warning}
          annotations: {summary: "Pending pods were made before an overlay changed their template. `podoverlay status -A --pods` lists them. Set `pendingPods: Replace` in the overlay, or run `podoverlay refresh`."}
        - alert: PodoverlayCertificateExpiring
          expr: (podoverlay_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
          for: 1h
          labels: {severity: warning}
          annotations: {summary: "The webhook's certificate has less than a week left."}
---
# Grafana's sidecar loads the ConfigMaps that have this label.
{{- $labels := merge (dict) (.Values.monitoring.labels | default dict) (dict "grafana_dashboard" "1") }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "podoverlay.metadata" (dict "name" "podoverlay-dashboard" "namespace" .Release.Namespace "labels" $labels) | nindent 2 }}
data:
  podoverlay.json: {{ .Files.Get "dashboards/podoverlay.json" | quote }}
{{- end }}
