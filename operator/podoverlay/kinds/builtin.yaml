# The kinds that are always served. `Kind` in kind.py explains the fields. A role's `textMaps` are its
# maps of strings, for work with no CRD, and `alsoWatches` adds to `watches`.
- &ray
  name: RayCluster
  resource: {group: ray.io, version: v1, kind: RayCluster, plural: rayclusters}
  root: spec
  roles:
    - name: head
      entry: headGroupSpec
      template: template
      watches: [rayStartParams.plasma-directory]
      textMaps: [rayStartParams]
    - name: worker
      each: workerGroupSpecs
      nameFrom: groupName
      template: template
      watches: [rayStartParams.plasma-directory]
      textMaps: [rayStartParams]
  sidecars:
    - {task: autoscaler, options: autoscalerOptions, enabledBy: enableInTreeAutoscaling}
  watches: [gcsFaultToleranceOptions, tlsOptions, authOptions, historyServerOptions]
  reads:
    gcsFaultToleranceOptions: map
    headGroupSpec.headService.spec.ports: list
    headGroupSpec.headService.spec.ports.*: map
  changes: NewPods
  suspended: object.spec.?suspend.orValue(false)
  parents: {kinds: [RayJob, RayService], label: ray.io/originated-from-crd}
  pods: {ownerLabel: ray.io/cluster, fateLabel: ray.io/worker-group-replica-name}
  hooks: ray-cluster

- <<: *ray
  name: RayJob
  resource: {group: ray.io, version: v1, kind: RayJob, plural: rayjobs}
  root: spec.rayClusterSpec
  alsoWatches: [spec.submissionMode]
  taskTemplates: [spec.submitterPodTemplate]
  changes: WhileSuspended
  phase: {field: status.jobDeploymentStatus, finished: [Complete, Failed, ValidationFailed]}
  parents: null
  childFields: [status.rayClusterName]
  pods: null
  podsThroughChild: true
  defaults: {spec.ttlSecondsAfterFinished: 0, spec.backoffLimit: 0, spec.submissionMode: K8sJobMode}
  hooks: ray-job

- <<: *ray
  name: RayService
  resource: {group: ray.io, version: v1, kind: RayService, plural: rayservices}
  root: spec.rayClusterConfig
  changes: Restart
  suspended: object.spec.?rayClusterConfig.?suspend.orValue(false)
  alsoSuspendedBy: [spec.suspend]
  parents: null
  pods: null
  podsThroughChild: true
  statusFields: [status.conditions]
  childFields:
    - status.activeServiceStatus.rayClusterName
    - status.pendingServiceStatus.rayClusterName
  hooks: ray-service

- name: VolcanoJob
  resource: {group: batch.volcano.sh, version: v1alpha1, kind: Job, plural: jobs}
  shortNames: [vcjob, vj]
  root: spec
  roles:
    - {each: tasks, nameFrom: name, template: template}
  reads:
    plugins: map
    plugins.ssh: list
    volumes: list
    volumes.*: map
    volumes.*.mountPath: string
  changes: NewPods
  # Volcano's own webhook would refuse the author's whole update for our change.
  movesWithAuthor: false
  updateWebhook: validatejob.volcano.sh
  fixed: [spec]
  defaults: {spec.queue: default, spec.maxRetry: 3}
  # Deleting one of its pods would fire the Job's PodEvicted policy.
  pods: {ownerLabel: volcano.sh/job-name, replaceAnnotation: volcano.sh/controller-out-of-sync}
  phase:
    field: status.state.phase
    finished: [Completing, Completed, Terminating, Terminated, Failed]
  hooks: volcano-job

- name: BatchJob
  resource: {group: batch, version: v1, kind: Job, plural: jobs}
  root: spec
  roles:
    - {name: job, template: template}
  mainContainer: [determined-container]
  reads:
    selector: map
    selector.matchLabels: map
    selector.matchExpressions: list
    selector.matchExpressions.*: map
    podFailurePolicy.rules: list
  changes: Never
  movesWithAuthor: false
  reconciled: false
  suspended: object.spec.?suspend.orValue(false)
  reserved: [spec.selector, spec.manualSelector, spec.completionMode, spec.managedBy]
  defaults: {spec.backoffLimit: 6, spec.podReplacementPolicy: TerminatingOrFailed}
  hooks: batch-job
