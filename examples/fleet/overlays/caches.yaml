apiVersion: podoverlay.dev/v1alpha1
kind: ClusterPodTemplateOverlay
metadata: {name: caches}
spec:
  description: Models are downloaded once for each team, into its claim `models`.
  namespaceSelector:
    matchExpressions: [{key: example.com/team, operator: Exists}]
  template:
    spec:
      volumes: [{name: models, persistentVolumeClaim: {claimName: models}}]
  mainContainer:
    env: [{name: HF_HOME, value: /models/huggingface}]
    volumeMounts: [{name: models, mountPath: /models}]
