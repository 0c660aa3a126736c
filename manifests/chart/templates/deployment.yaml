apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "podoverlay.metadata" (dict "name" "podoverlay" "namespace" .Release.Namespace) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "podoverlay.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "podoverlay.selector" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: podoverlay
      enableServiceLinks: false
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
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
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --namespace={{ .Release.Namespace }}
            {{- if .Values.certManager.enabled }}
            - --no-manage-certificates
            - --tls-secret={{ include "podoverlay.tlsSecret" . }}
            {{- end }}
          env:
            - name: PODOVERLAY_PEERS
              value: podoverlay-peers.{{ .Release.Namespace }}.svc:8080
            {{- range $flag, $value := .Values.settings }}
            - name: PODOVERLAY_{{ $flag | replace "-" "_" | upper }}
              value: {{ toJson $value | trimAll "\"" | quote }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: http, containerPort: 8080}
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
