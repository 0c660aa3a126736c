"""What a pod's own status and Events say, once it is past the scheduler or kept from it."""

from collections.abc import Collection
from dataclasses import replace

from podoverlay.diagnosis.findings import Cure, Finding
from podoverlay.scheduling.obstacles import Obstacle, Site
from podoverlay.scheduling.references import pull_secrets
from podoverlay.status.pods import is_gated, why_it_waits
from podoverlay.status.waits import FAILED_MOUNT, IMAGE, VOLUME
from podoverlay.tree import Json, dig

_NO_SECRET_HELPS = ("not found", "manifest unknown", "invalid reference", "imagePullPolicy is")


def with_no_obstacle(pod: Json, events: list[Json]) -> Finding:
    cause, spec = why_it_waits(pod), pod["spec"]
    if is_gated(pod):
        gates = ", ".join(it["name"] for it in spec["schedulingGates"])
        return Finding("Gated", f"it waits for the scheduling gate {gates} to be taken off")
    if cause.get("reason") == "CrashLoopBackOff":
        return Finding("Crashing", "a container starts, and keeps exiting", advice=_logs(pod))
    if not (cause or spec.get("nodeName")):
        message = f"the scheduler {spec['schedulerName']} has not looked at it yet"
        return Finding(
            "NoScheduler", message, advice="If this lasts, check that the scheduler runs."
        )
    warnings = [
        it.get("message")
        for it in events
        if (it.get("type"), dig(it, "source", "component")) == ("Warning", "kubelet")
    ]
    if "reason" in cause and (words := cause.get("message") or (warnings and warnings[-1])):
        return Finding("Kubelet", f"the kubelet says: {words}")
    return Finding("Starting", cause.get("message") or "its containers are being made")


def failed(pods: list[Json]) -> Finding:
    words = pods[-1]["status"].get("message")
    message = f"its pods have failed: {words}" if words else "its pods have failed"
    return Finding("Crashing", message, advice="" if words else _logs(pods[-1]))


def in_the_kubelets_words(obstacle: Obstacle, pod: Json, events: list[Json]) -> Obstacle:
    said = []
    if obstacle.reason == VOLUME:
        said = [it["message"] for it in events if it.get("reason") == FAILED_MOUNT]
    elif obstacle.reason == IMAGE:
        # Between tries, its status says only that it backs off.
        tries = (it["message"] for it in events if "Failed to pull" in it.get("message", ""))
        said = [why_it_waits(pod).get("message", ""), *tries]
    # It names the image at each step, and the cause comes after the last.
    words = (
        said[-1].rpartition('": ')[2] if said and obstacle.reason == IMAGE else "".join(said[-1:])
    )
    return obstacle._replace(message=f"{obstacle.message}: {words}".removesuffix(": "))


def with_help_to_pull(
    finding: Finding, pod: Json, known: Collection[str] | None, site: Site
) -> Finding:
    """Returns an image's finding, with the `known` pull secrets that the pod has not tried."""
    if any(it in finding.message for it in _NO_SECRET_HELPS):
        return replace(finding, advice="Check the image's name and tag.")
    used = pull_secrets(pod["spec"])
    lacking = " ".join(f"Among its pull secrets, {it.message}." for it in site.missing(used))
    cures = (
        Cure(
            f"pull with the Secret {name}",
            {"template": {"spec": {"imagePullSecrets": [{"name": name}]}}},
            is_a_guess=True,
        )
        for name in sorted({*(known or ())} - {it.name for it in used})
    )
    advice = lacking or "If the registry is private, the pod needs a pull secret for it."
    return replace(finding, advice=advice, cures=tuple(cures))


def _logs(pod: Json) -> str:
    name, namespace = (pod["metadata"][key] for key in ("name", "namespace"))
    return f"See `kubectl logs {name} -n {namespace} --all-containers`."
