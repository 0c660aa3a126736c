"""The fields of the kinds that podoverlay ships with, for work without their CRDs.

A field that only other kinds have is taken to be missing. Of any further field nothing is known, as
a newer release of the controller may have it.
"""

from collections.abc import Mapping

_RAY_GROUP = "labels rayStartParams resources template"
_RAY_ENTRIES = (
    f"{_RAY_GROUP} enableIngress headService ingressOptions serviceType",
    f"{_RAY_GROUP} groupName idleTimeoutSeconds maxReplicas minReplicas numOfHosts priority"
    " replicas scaleStrategy suspend",
)
_REPLICA_SPEC = "replicas restartPolicy template"
# By the name of a CRD: the fields of its spec, and then those of an entry in each of its `roles`.
_FIELDS = {
    "rayclusters.ray.io": (
        "authOptions autoscalerOptions enableInTreeAutoscaling gcsFaultToleranceOptions"
        " headGroupSpec headServiceAnnotations historyServerOptions managedBy networkPolicy"
        " rayVersion suspend tlsOptions upgradeStrategy workerGroupSpecs",
        *_RAY_ENTRIES,
    ),
    "rayjobs.ray.io": (
        "activeDeadlineSeconds backoffLimit clusterSelector deletionStrategy entrypoint"
        " entrypointNumCpus entrypointNumGpus entrypointResources jobId managedBy metadata"
        " preRunningDeadlineSeconds rayClusterSpec runtimeEnvYAML shutdownAfterJobFinishes"
        " submissionMode submitterConfig submitterPodTemplate suspend ttlSecondsAfterFinished",
        *_RAY_ENTRIES,
    ),
    "rayservices.ray.io": (
        "deploymentUnhealthySecondThreshold excludeHeadPodFromServeSvc managedBy rayClusterConfig"
        " rayClusterDeletionDelaySeconds serveConfigV2 serveService serviceUnhealthySecondThreshold"
        " suspend upgradeStrategy",
        *_RAY_ENTRIES,
    ),
    "jobs.batch.volcano.sh": (
        "maxRetry minAvailable minSuccess networkTopology plugins policies priorityClassName queue"
        " runningEstimate schedulerName tasks ttlSecondsAfterFinished volumes",
        "dependsOn maxRetry minAvailable name partitionPolicy policies replicas template"
        " topologyPolicy",
    ),
    "jobs.batch": (
        "activeDeadlineSeconds backoffLimit backoffLimitPerIndex completionMode completions"
        " managedBy manualSelector maxFailedIndexes parallelism podFailurePolicy"
        " podReplacementPolicy selector successPolicy suspend template ttlSecondsAfterFinished",
    ),
    "cronjobs.batch": (
        "concurrencyPolicy failedJobsHistoryLimit jobTemplate schedule startingDeadlineSeconds"
        " successfulJobsHistoryLimit suspend timeZone",
    ),
    "daemonsets.apps": ("minReadySeconds revisionHistoryLimit selector template updateStrategy",),
    "deployments.apps": (
        "minReadySeconds paused progressDeadlineSeconds replicas revisionHistoryLimit selector"
        " strategy template",
    ),
    "statefulsets.apps": (
        "minReadySeconds ordinals persistentVolumeClaimRetentionPolicy podManagementPolicy replicas"
        " revisionHistoryLimit selector serviceName template updateStrategy volumeClaimTemplates",
    ),
    "jobsets.jobset.x-k8s.io": (
        "coordinator failurePolicy managedBy network replicatedJobs startupPolicy successPolicy"
        " suspend ttlSecondsAfterFinished volumeClaimPolicies",
        "dependsOn groupName name replicas template",
    ),
    "leaderworkersets.leaderworkerset.x-k8s.io": (
        "leaderWorkerTemplate networkConfig replicas rolloutStrategy startupPolicy",
    ),
    "mpijobs.kubeflow.org": (
        "launcherCreationPolicy mpiImplementation mpiReplicaSpecs runLauncherAsWorker runPolicy"
        " slotsPerWorker sshAuthMountPath",
        _REPLICA_SPEC,
    ),
    "jaxjobs.kubeflow.org": ("jaxReplicaSpecs runPolicy", _REPLICA_SPEC),
    "paddlejobs.kubeflow.org": ("elasticPolicy paddleReplicaSpecs runPolicy", _REPLICA_SPEC),
    "pytorchjobs.kubeflow.org": (
        "elasticPolicy nprocPerNode pytorchReplicaSpecs runPolicy",
        _REPLICA_SPEC,
    ),
    "tfjobs.kubeflow.org": (
        "enableDynamicWorker runPolicy successPolicy tfReplicaSpecs",
        _REPLICA_SPEC,
    ),
    "xgboostjobs.kubeflow.org": ("runPolicy xgbReplicaSpecs", _REPLICA_SPEC),
}
_OF_ANY_SPEC = " ".join(it[0] for it in _FIELDS.values()).split()
_OF_ANY_ENTRY = " ".join(entry for it in _FIELDS.values() for entry in it[1:]).split()


def known_fields(crd_name: str) -> list[Mapping[str, bool]]:
    """Returns for a kind's spec, and then for each sort of entry, whether it has each field that
    any kind has there. Empty for a kind that is not known."""
    return [
        {name: name in own for name in (_OF_ANY_ENTRY if at else _OF_ANY_SPEC)}
        for at, own in enumerate(map(str.split, _FIELDS.get(crd_name, ())))
    ]
