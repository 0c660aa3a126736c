apiVersion: podoverlay.dev/v1alpha1
kind: PodTemplateOverlay
metadata: {name: omp-threads, namespace: omp-threads}
spec:
  mode: Default
  variables:
    - {name: cpus, expression: "container.limit('cpu')"}
  containerSelector: {when: variables.cpus > 0}
  allContainers:
    env: [{name: OMP_NUM_THREADS, value: $(variables.cpus)}]
