image:
  repository: podoverlay
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

# From the memory figures in docs/performance.md. There is no CPU limit, as throttling would
# delay admission.
resources:
  requests: {cpu: 100m, memory: 192Mi}
  limits: {memory: 512Mi}

nodeSelector: {}
affinity: {}
tolerations: []
priorityClassName: ""
podLabels: {}
podAnnotations: {}
# More variables for the operator's container, such as HTTPS_PROXY.
extraEnv: []
# For clusters whose API server can't reach pods, such as EKS with another CNI. Each replica then
# needs a node of its own, on which both ports are free.
hostNetwork: false

# Flags of `podoverlay run`, such as `request-rate: 50`. docs/operations.md lists them.
# The pods and the Services follow `webhook-port` and `http-port`.
settings: {}

# The kinds of the catalogue to turn on, such as [JobSet, PyTorchJob]. docs/kinds.md lists them.
kinds: []

crds:
  # They are kept on uninstall, since deleting them would delete every overlay.
  install: true

pendingPods:
  # Let the operator replace stuck pods for overlays with `pendingPods: Replace`. A
  # ValidatingAdmissionPolicy confines it to pods of Ray and Volcano that have never started.
  enabled: false

userRoles:
  # Let the stock `edit` role write overlays in its namespace. If off, only `admin` may, and whoever
  # is bound to the ClusterRole podoverlay-edit.
  aggregateToEdit: true

certManager:
  # Have cert-manager issue the webhook's certificate. By default the operator makes its own.
  enabled: false

networkPolicy:
  # Open the webhook's port to the API server alone, and the other to the replicas and `metrics`.
  enabled: false
  # Each is a list of a NetworkPolicy's peers, such as [{ipBlock: {cidr: 10.0.0.0/28}}].
  apiServer: []
  metrics: []

# A certificate in PEM. The webhooks then answer only callers with a certificate that it has signed,
# which the API server must be set up to send.
clientAuthority: ""

monitoring:
  # A ServiceMonitor, alert rules and a Grafana dashboard. Needs the Prometheus Operator's CRDs.
  enabled: false
  labels: {}
