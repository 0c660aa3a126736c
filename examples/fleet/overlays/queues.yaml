apiVersion: podoverlay.dev/v1alpha1
kind: ClusterPodTemplateOverlay
metadata: {name: queues}
spec:
  description: A RayJob that names no Kueue queue gets that of its namespace.
  mode: Default
  namespaceSelector:
    matchExpressions: [{key: example.com/queue, operator: Exists}]
  selector: {kinds: [RayJob]}
  variables:
    - {name: queue, expression: "namespaceObject.metadata.labels['example.com/queue']"}
  workload:
    metadata:
      labels: {kueue.x-k8s.io/queue-name: $(variables.queue)}
    spec: {shutdownAfterJobFinishes: true}
