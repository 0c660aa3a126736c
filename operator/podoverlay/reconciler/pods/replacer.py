"""Replaces stuck pods. This is the only place where the operator destroys anything."""

import logging

from podoverlay.kube.cluster_view import ClusterView
from podoverlay.kube.errors import ApiError, Conflict, NotAllowed, NotFound, Refused, safe_to_log
from podoverlay.kube.pods import replace_pod, unmark_started_pod
from podoverlay.metrics import Metrics
from podoverlay.names import NEEDS_CHART_VALUE
from podoverlay.reconciler.queues import RateCap
from podoverlay.reconciler.snapshot import WorkloadKey
from podoverlay.status.pods import Pod, PodsBehind

logger = logging.getLogger(__name__)


class PodReplacer:
    """It keeps no state. A pod's successor is younger than the change, so no leader takes it."""

    def __init__(self, view: ClusterView, cap: RateCap, metrics: Metrics) -> None:
        self._view, self._cap, self._metrics = view, cap, metrics

    @property
    def hindrance(self) -> str:
        return "" if self._view.rules.allow_replacing_pods else NEEDS_CHART_VALUE

    def is_due(self, pod: Pod, behind: PodsBehind, namespace: str) -> bool:
        return not self.hindrance and behind.is_to_be_replaced(pod, self._view.context(namespace))

    async def spare(self, key: WorkloadKey, pod: str, mark: str) -> None:
        """For a pod that was marked, and has started. It does not wait for the rate cap, since the
        controller deletes the pod at its next look."""
        client = self._view.client
        if not self.hindrance and await unmark_started_pod(client, key.namespace, pod, mark):
            place = {"namespace": key.namespace, "workload": key.name, "pod": pod}
            logger.info("a marked pod has started, and is spared", extra=place)

    async def replace(
        self, namespace: str, behind: PodsBehind
    ) -> tuple[list[Pod], ApiError | None]:
        """Returns the pods that it has replaced, and why it left any that was due."""
        replaced: list[Pod] = []
        failure = None
        for pod in behind.pods:
            if not self.is_due(pod, behind, namespace):
                continue
            await self._cap.wait()
            # The overlay may have been set to Keep while we waited.
            if not self.is_due(pod, behind, namespace):
                continue
            place = {"namespace": namespace, "workload": pod.owner.name, "pod": pod.name}
            try:
                await replace_pod(self._view.client, pod)
            except (Conflict, NotFound) as error:
                self._metrics.pod_replacements.labels("changed").inc()
                failure = error
            except ApiError as error:
                result = "refused" if isinstance(error, NotAllowed | Refused) else "failed"
                self._metrics.pod_replacements.labels(result).inc()
                logger.warning("cannot replace a pod: %s", safe_to_log(error), extra=place)
                return replaced, error
            else:
                self._metrics.pod_replacements.labels("replaced").inc()
                logger.info("stuck pod replaced", extra=place)
                replaced.append(pod)
        return replaced, failure
