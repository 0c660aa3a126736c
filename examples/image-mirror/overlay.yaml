apiVersion: podoverlay.dev/v1alpha1
kind: PodTemplateOverlay
metadata: {name: image-mirror, namespace: image-mirror}
spec:
  variables:
    - {name: path, expression: image(container.image).path}
  containerSelector:
    when: image(container.image).registry == 'docker.io' && container.image != 'auto'
  allContainers:
    image: mirror.example.com/$(variables.path)
