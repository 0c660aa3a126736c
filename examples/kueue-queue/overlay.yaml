apiVersion: podoverlay.dev/v1alpha1
kind: ClusterPodTemplateOverlay
metadata:
  name: kueue-queue
spec:
  mode: Default
  namespaceSelector:
    matchExpressions:
      - {key: example.com/default-queue, operator: Exists}
  selector:
    kinds: [RayCluster, RayJob]
  variables:
    - name: queue
      expression: namespaceObject.metadata.labels['example.com/default-queue']
  workload:
    metadata:
      labels:
        kueue.x-k8s.io/queue-name: $(variables.queue)
