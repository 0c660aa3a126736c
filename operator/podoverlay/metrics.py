"""Prometheus metrics. Their names are part of the public contract."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_RESULTS = {
    "mutate": ("patched", "unchanged", "refused", "failed", "malformed"),
    "validate": ("allowed", "refused", "failed", "malformed"),
    "notice": ("allowed", "failed", "malformed"),
}


class Metrics:
    """Those of one replica."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        admissions = Counter(
            "podoverlay_admissions",
            "Admission requests, by webhook and result.",
            ["webhook", "result"],
            registry=self.registry,
        )
        durations = Histogram(
            "podoverlay_admission_duration_seconds",
            "Time from reading an admission request to its answer.",
            ["webhook"],
            buckets=_SECONDS,
            registry=self.registry,
        )
        self._admissions = {
            (webhook, result): (admissions.labels(webhook, result), durations.labels(webhook))
            for webhook, results in _RESULTS.items()
            for result in results
        }
        self.repeated_admissions = Counter(
            "podoverlay_repeated_admissions",
            "Admission requests that were answered from an earlier one like them.",
            registry=self.registry,
        )
        self.refused_callers = Counter(
            "podoverlay_refused_callers",
            "Requests from a tenant's pod that were turned away, by port.",
            ["port"],
            registry=self.registry,
        )
        for port in ("webhook", "http"):
            self.refused_callers.labels(port)
        self.reconciles = Counter(
            "podoverlay_reconciles",
            "Patches that the reconciler sent, by result.",
            ["result"],
            registry=self.registry,
        )
        self.assessments = Counter(
            "podoverlay_assessments",
            "Times that the reconciler worked out how a workload stands.",
            registry=self.registry,
        )
        self.queue_depth = self._gauge("queue_depth", "Workloads that wait for the reconciler.")
        self.workloads = self._gauge("workloads", "Workloads by their worst state.", "state")
        self.stuck_pods = self._gauge(
            "stuck_pods",
            "Pending pods from before an overlay changed their template. "
            "Set pendingPods: Replace, or run podoverlay refresh.",
        )
        by_overlay = "overlay_namespace", "overlay"
        self.failing_pods = self._gauge(
            "failing_pods", "Pods that can't start for a value that an overlay set.", *by_overlay
        )
        self.degraded = self._gauge(
            "overlay_degraded", "1 for an overlay whose pods have failed for long.", *by_overlay
        )
        self.pod_replacements = Counter(
            "podoverlay_pod_replacements",
            "Requests to replace a stuck pod, by result.",
            ["result"],
            registry=self.registry,
        )
        self.overlays = self._gauge("overlays", "Overlays, ready or stalled.", "state")
        self.leader = self._gauge("leader", "1 on the replica that holds the Lease.")
        self.ready = self._gauge("ready", "1 on a replica that answers admission requests.")
        self.reconciling = self._gauge("reconciling", "1 once the leader has listed all workloads.")
        self.reconciler_failures = Counter(
            "podoverlay_reconciler_failures",
            "Times that the reconciler failed, and this replica gave up the Lease.",
            registry=self.registry,
        )
        self.kind_unreadable = self._gauge(
            "kind_unreadable",
            "1 while the reconciler cannot list a kind of workload, or pods.",
            "kind",
        )
        self.certificate_expiry = self._gauge(
            "certificate_expiry_timestamp_seconds", "When the serving certificate expires."
        )

    def observe_admission(self, webhook: str, result: str, seconds: float) -> None:
        count, duration = self._admissions[webhook, result]
        count.inc()
        duration.observe(seconds)

    def _gauge(self, name: str, description: str, *labels: str) -> Gauge:
        return Gauge(f"podoverlay_{name}", description, labels, registry=self.registry)
