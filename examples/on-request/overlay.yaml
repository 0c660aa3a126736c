apiVersion: podoverlay.dev/v1alpha1
kind: PodTemplateOverlay
metadata: {name: on-request, namespace: on-request}
spec:
  variables:
    - {name: port, expression: "int(object.metadata.annotations['example.com/health-port'])"}
  roles:
    - when: object.metadata.annotations[?'example.com/logs'].orValue('') == 'ship'
      template:
        spec:
          initContainers: [{name: logs, image: fluent/fluent-bit:4.1, restartPolicy: Always}]
    - when: "'example.com/health-port' in object.metadata.annotations"
      mainContainer:
        readinessProbe: {httpGet: {path: /health, port: $(variables.port)}}
