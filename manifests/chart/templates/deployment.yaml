{{- $settings := include "podoverlay.settings" . | fromJson -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "podoverlay.metadata" (dict "name" "podoverlay" "namespace" .Release.Namespace) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if .Values.hostNetwork }}
    # There may be no spare node on which the ports are free.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "podoverlay.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "podoverlay.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: podoverlay
      enableServiceLinks: false
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "affinity" "tolerations" "priorityClassName" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "podoverlay.selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: operator
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion | toJson | trimAll `"` }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --namespace={{ .Release.Namespace }}
            {{- if .Values.certManager.enabled }}
            - --no-manage-certificates
            - --tls-secret={{ include "podoverlay.tlsSecret" . }}
            {{- end }}
          env:
            # Without the default apiVersion, a server-side apply conflicts with a client-side one.
            - name: PODOVERLAY_POD_IP
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIP}}
            {{- with .Values.clientAuthority }}
            - {name: PODOVERLAY_CLIENT_AUTHORITY, value: {{ toJson . }}}
            {{- end }}
            {{- range $name, $value := $settings }}
            - {name: {{ $name }}, value: {{ quote $value }}}
            {{- end }}
            {{- range .Values.extraEnv }}
            {{- if hasKey $settings .name }}
            {{- fail (printf "extraEnv: the chart sets %s; give it under settings" .name) }}
            {{- end }}
            {{- list . | toYaml | nindent 12 }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: {{ $settings.PODOVERLAY_WEBHOOK_PORT }}}
            - {name: http, containerPort: {{ $settings.PODOVERLAY_HTTP_PORT }}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            # Some runtimes give the image's user the group 0. The user is left for OpenShift to set.
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        # Python loads a TLS key only from a file. In memory, it never reaches a disk.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 8Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "podoverlay.metadata" (dict "name" "podoverlay" "namespace" .Release.Namespace) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "podoverlay.selector" . | nindent 6 }}
