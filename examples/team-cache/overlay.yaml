apiVersion: podoverlay.dev/v1alpha1
kind: ClusterPodTemplateOverlay
metadata: {name: team-cache}
spec:
  namespaceSelector:
    matchExpressions: [{key: cost-centre, operator: Exists}]
  variables:
    - {name: team, expression: namespaceObject.metadata.name}
    - {name: costCentre, expression: "namespaceObject.metadata.labels['cost-centre']"}
  template:
    metadata:
      labels: {cost-centre: $(variables.costCentre)}
    spec:
      volumes:
        - {name: cache, persistentVolumeClaim: {claimName: $(variables.team)-models}}
  mainContainer:
    volumeMounts: [{name: cache, mountPath: /cache}]
