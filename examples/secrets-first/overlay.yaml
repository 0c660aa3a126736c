apiVersion: podoverlay.dev/v1alpha1
kind: PodTemplateOverlay
metadata: {name: secrets-first, namespace: secrets-first}
spec:
  initContainersFirst: true
  template:
    spec:
      initContainers:
        - name: fetch-secrets
          image: registry.example.com/fetch-secrets:1
          volumeMounts: [{name: secrets, mountPath: /secrets}]
      volumes: [{name: secrets, emptyDir: {medium: Memory}}]
  allContainers:
    volumeMounts: [{name: secrets, mountPath: /secrets, readOnly: true}]
