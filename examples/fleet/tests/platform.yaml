overlays: [../overlays]
objects: [../namespaces]
cases:
  - name: Only roles with a GPU go to the GPU pool
    objects: [../workloads/vision.yaml]
    expect:
      - role: worker
        has:
          template:
            spec:
              nodeSelector: {pool: gpu}
              tolerations: [{key: nvidia.com/gpu}]
      - role: head
        has: {template: {spec: {nodeSelector: {pool: cpu}}}}
        lacks: [spec.tolerations]
      - role: submitter
        has: {template: {spec: {nodeSelector: {pool: cpu}}}}

  - name: Only Docker Hub's images go through the mirror
    objects: [../workloads]
    expect:
      - workload: rayjob/train
        role: head
        has: {mainContainer: {image: mirror.example.com/rayproject/ray:2.52.0}}
      - workload: vcjob/transcribe
        has: {mainContainer: {image: registry.example.com/speech/server:4}}

  - name: Every role has its team's cache
    objects: [../workloads]
    expect:
      - has:
          template: {spec: {volumes: [{name: models, persistentVolumeClaim: {claimName: models}}]}}
          mainContainer: {volumeMounts: [{name: models, mountPath: /models}]}

  - name: No process can gain privileges, in a role or in a task
    objects: [../workloads]
    expect:
      - role: "*"
        has: {allContainers: {securityContext: {allowPrivilegeEscalation: false}}}

  - name: A privileged job is refused
    objects:
      - apiVersion: batch.volcano.sh/v1alpha1
        kind: Job
        metadata: {name: debug, namespace: speech}
        spec:
          tasks:
            - name: shell
              template:
                spec:
                  containers: [{name: shell, image: busybox, securityContext: {privileged: true}}]
    expect:
      - refused: overlay cluster/hardening is required

  - name: A RayJob gets the queue of its namespace
    objects: [../workloads/vision.yaml]
    expect:
      - has: {workload: {metadata: {labels: {kueue.x-k8s.io/queue-name: research}}}}
