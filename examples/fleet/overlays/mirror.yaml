apiVersion: podoverlay.dev/v1alpha1
kind: ClusterPodTemplateOverlay
metadata: {name: mirror}
spec:
  description: Docker Hub's images come through the mirror.
  namespaceSelector:
    matchExpressions: [{key: example.com/team, operator: Exists}]
  variables:
    - {name: path, expression: image(container.image).path}
  containerSelector:
    when: image(container.image).registry == 'docker.io' && container.image != 'auto'
  allContainers:
    image: mirror.example.com/$(variables.path)
