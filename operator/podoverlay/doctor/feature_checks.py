"""The checks of what overlays and workloads need from the install."""

import contextlib
from collections.abc import AsyncIterator, Iterator

from podoverlay.doctor.findings import REINSTALL, CannotCheck, Finding, Install, Verdict, fault, ok
from podoverlay.doctor.operator_checks import missing_rights, shipped_rights
from podoverlay.engine import CANNOT_START, IMMUTABLE
from podoverlay.errors import InvalidObject, Problem, abridge
from podoverlay.install.shipped import PENDING_PODS, shipped_manifests
from podoverlay.install.volcano_exemption import exemption_command
from podoverlay.kube.errors import NotAllowed
from podoverlay.kube.resources import (
    CLUSTER_OVERLAYS,
    CRDS,
    MUTATING,
    NAMESPACES,
    OVERLAYS,
    WORKLOAD_KINDS,
)
from podoverlay.kube.schemas import fetch_schema
from podoverlay.names import KINDS_NAME
from podoverlay.spec.overlay import STILL_IN_FORCE, Overlay, overlay_key
from podoverlay.spec.reading import read_overlay
from podoverlay.spec.status import OverlayStatus, stall_of
from podoverlay.status.failures import DEGRADED, FAILING_PODS
from podoverlay.tree import Json, dig, labels_of

_STATUS_FIELDS = ("spec", "versions", 0, "schema", "openAPIV3Schema", "properties", "status")
_WAITING = ("NotInstalled", "Starting")
_TURN_ON = (
    "Set the chart value pendingPods.enabled to true, or add pending-pods.yaml to the resources in "
    "manifests/kustomization.yaml."
)


async def crds(install: Install) -> AsyncIterator[Finding]:
    client, fields = install.client, {it.alias for it in OverlayStatus.model_fields.values()}
    for resource in (OVERLAYS, CLUSTER_OVERLAYS):
        if not await client.serves(resource):
            yield fault(f"{resource.crd_name} is not installed", REINSTALL)
            continue
        with contextlib.suppress(NotAllowed):
            crd = await client.get(CRDS.path(name=resource.crd_name))
            if fields - set(dig(crd, *_STATUS_FIELDS, "properties") or ()):
                yield fault(f"{resource.crd_name} is from an older release", "Apply crds/ again.")
    served = [it.name for it in install.kinds.reconciled if await client.serves(it.resource)]
    absent = [it.name for it in install.kinds.reconciled if it.name not in served]
    if not served:
        cure = "Install KubeRay or Volcano. The operator picks them up with no restart."
        yield Finding("", Verdict.WARNING, f"none of {', '.join(absent)} is installed", cure)
    else:
        yield ok(
            f"installed: {', '.join(served)}"
            + f"; not installed: {', '.join(absent)}" * bool(absent)
        )


async def kinds(install: Install) -> AsyncIterator[Finding]:
    client, ready = install.client, []
    if not await client.serves(WORKLOAD_KINDS):
        yield fault(f"{WORKLOAD_KINDS.crd_name} is not installed", REINSTALL)
        return
    stored = [obj async for page in client.pages(WORKLOAD_KINDS) for obj in page["items"]]
    for obj in stored:
        name, condition = obj["metadata"]["name"], dig(obj, "status", "conditions", 0)
        if not condition or obj["status"]["observedGeneration"] != obj["metadata"]["generation"]:
            yield install.fault_once_started(
                f"WorkloadKind {name} has no current status", "Look at the leader's log."
            )
        elif condition["status"] == "True":
            ready.append(name)
        else:
            result = Verdict.WARNING if condition["reason"] in _WAITING else Verdict.FAULT
            message = f"WorkloadKind {name} is {condition['reason']}: {condition['message']}"
            yield Finding("", result, message, "docs/kinds.md says how to fix each reason.")
    with contextlib.suppress(NotAllowed):
        if not await client.find(MUTATING.path(name=KINDS_NAME)):
            yield fault(f"the {MUTATING.kind} {KINDS_NAME} is missing", REINSTALL)
            return
    if ready or not stored:
        yield ok(f"served: {abridge(ready, 12)}" if ready else "no WorkloadKind is declared")


async def pending_pods(install: Install) -> AsyncIterator[Finding]:
    if not install.known_facts().replaces_pods:
        asking = [it for it in install.overlays if dig(it, "spec", "pendingPods") == "Replace"]
        message = "the chart value pendingPods.enabled is off, so stuck pods are only reported"
        if asking:
            yield fault(f"{message}; Replace is set in {_titles(asking)}", _TURN_ON)
        else:
            yield Finding("", Verdict.WARNING, message, _TURN_ON)
        return
    missing, needed = "", shipped_rights(shipped_manifests(PENDING_PODS), install.namespace)
    with contextlib.suppress(NotAllowed):  # the check of rights says that it could not ask
        missing = await missing_rights(install, list(needed))
    if missing:
        message = f"the policy for replacing pods is installed, but the operator may not {missing}"
        yield fault(message, _TURN_ON)
    else:
        yield ok("the operator may replace stuck pods, and an admission policy limits that right")


async def volcano_exemption(install: Install) -> AsyncIterator[Finding]:
    for kind in (it for it in install.kinds if it.update_webhook):
        if not await install.client.serves(kind.resource):
            yield ok("Volcano is not installed")
            continue
        facts = install.known_facts()
        checks = facts.update_checks[kind.name]
        held = sorted(
            {
                f"{listed['namespace']}/{listed['name']}"
                for overlay in install.overlays
                for listed in dig(overlay, "status", "workloads") or ()
                if (listed["kind"], listed["reason"]) == (kind.name, IMMUTABLE.name)
            }
        )
        result, waiting = (
            (Verdict.FAULT, f"; held: {abridge(held)}") if held else (Verdict.WARNING, "")
        )
        for check in checks.in_the_way:
            message = (
                f"{check} does not exempt the operator, so overlays can't change existing "
                f"Volcano Jobs{waiting}"
            )
            cure = "Exempt the operator's account from Volcano's check of updates:"
            yield Finding("", result, message, cure, exemption_command(check, kind, facts.account))
        if held and not checks.in_the_way:
            message = f"an unidentified admission check refuses changes to Jobs' templates{waiting}"
            cure = f"Find the check in the leader's log, and exempt {facts.account} from it."
            yield fault(message, cure)
        elif not checks.in_the_way:
            yield ok(
                "the operator is exempt from Volcano's check of updates"
                if checks.digest
                else "no admission check refuses changes to Jobs' templates"
            )


async def overlays(install: Install) -> AsyncIterator[Finding]:
    schema, troubled = await fetch_schema(install.client), False
    for obj in install.overlays:
        title = _titles([obj])
        cure = f"`podoverlay validate -A` lists all that is wrong with {title}."
        found = [fault(f"{title} is {stall}", cure)] if (stall := stall_of(obj)) else []
        with contextlib.suppress(InvalidObject):
            overlay = read_overlay(obj, schema, stored=True)
            if faults := overlay.faults or (not stall and await _forbidden(overlay, install)):
                message = f"{title} {STILL_IN_FORCE}: {faults[0]}"
                found.append(Finding("", Verdict.WARNING, message, cure))
        found += _stranded(obj, title)
        if stuck := dig(obj, "status", "stuckPods"):
            scope = f"-n {namespace}" if (namespace := overlay_key(obj)[0]) else "-A"
            cure = f"`podoverlay status {scope} --pods` lists them, each with its fix."
            found.append(Finding("", Verdict.WARNING, f"stuck pods of {title}: {stuck}", cure))
        for finding in found:
            troubled = True
            yield finding
    if not install.sees_all_overlays:
        raise CannotCheck(f"you may not list all overlays; {len(install.overlays)} were checked")
    if not troubled:
        yield ok(f"{len(install.overlays)} checked")


def _stranded(overlay: Json, title: str) -> Iterator[Finding]:
    """Yields the first workload whose pods it keeps from starting, and the first where it would."""
    status = overlay.get("status") or {}
    is_degraded = any(it["type"] == DEGRADED for it in status.get("conditions", ()))
    listed = {it["reason"]: it for it in reversed(status.get("workloads", ()))}
    for reason, words in (
        (FAILING_PODS, "keeps pods from starting in"),
        (CANNOT_START, "is held on"),
    ):
        if it := listed.get(reason):
            reference = f"{it['kind'].lower()}/{it['name']} -n {it['namespace']}"
            result = Verdict.FAULT if is_degraded and reason == FAILING_PODS else Verdict.WARNING
            message = f"{title} {words} {reference}: {it['message']}"
            yield Finding(
                "",
                result,
                message,
                "Correct the overlay, or see the runbook in docs/operations.md.",
            )


async def _forbidden(overlay: Overlay, install: Install) -> list[Problem]:
    if not overlay.needs_host_access:
        return []
    namespace = await install.client.find(NAMESPACES.path(name=overlay.namespace))
    return overlay.forbidden(labels_of(namespace))


def _titles(overlays: list[Json]) -> str:
    return abridge("/".join(filter(None, overlay_key(obj))) for obj in overlays)
