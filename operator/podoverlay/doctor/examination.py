"""Runs every check, as far as the caller's rights allow."""

import re
from collections.abc import AsyncIterator, Callable

from podoverlay.doctor import feature_checks, operator_checks
from podoverlay.doctor.findings import REINSTALL, CannotCheck, Finding, Install, Verdict
from podoverlay.doctor.operator_checks import is_starting
from podoverlay.kinds.registry import builtin_kinds
from podoverlay.kube.client import Client
from podoverlay.kube.errors import ApiError, NotAllowed, NotFound, Unreachable
from podoverlay.kube.probe import InstallFacts, namespace_of_the_service, probe
from podoverlay.kube.resources import CLUSTER_OVERLAYS, OVERLAYS
from podoverlay.names import OPERATOR_NAMESPACE, TRUST_FLAG
from podoverlay.resource import Resource

_CHECKS: dict[str, Callable[[Install], AsyncIterator[Finding]]] = {
    "replicas": operator_checks.replicas,
    "webhooks": operator_checks.webhooks,
    "certificate": operator_checks.certificate,
    "leader": operator_checks.leader,
    "rights": operator_checks.rights,
    "crds": feature_checks.crds,
    "kinds": feature_checks.kinds,
    "pendingPods": feature_checks.pending_pods,
    "volcano": feature_checks.volcano_exemption,
    "overlays": feature_checks.overlays,
}
_MISSING_RIGHT = re.compile(r'cannot (\w+) resource "([\w/]+)"')
_TUNNEL = (
    "If the API server calls through a pod outside kube-system, add that pod's namespace to the "
    f"setting {TRUST_FLAG}."
)
_NO_ANSWER = (
    "Look at the replicas' logs. The API server must reach them on the webhook's port, 9443 by "
    f"default, and trust their certificate. {_TUNNEL}"
)


async def examine(client: Client, namespace: str | None) -> list[Finding]:
    # With no cluster or no login there is nothing to report but that.
    await client.get("/apis")
    install = await _survey(client, namespace or client.login.credentials.namespace)
    findings = [_admission(install)]
    for name, check in _CHECKS.items():
        try:
            async for finding in check(install):
                findings.append(finding._replace(check=name))
        except (CannotCheck, ApiError) as error:
            findings.append(Finding(name, Verdict.UNCHECKED, _cause(error)))
    return findings


async def _survey(client: Client, callers_namespace: str) -> Install:
    facts = await _ask(client, callers_namespace)
    namespace = facts.namespace if isinstance(facts, InstallFacts) else ""
    namespace = namespace or await namespace_of_the_service(client) or OPERATOR_NAMESPACE
    install = Install(client, builtin_kinds(), namespace, callers_namespace, facts)
    install.is_starting = await is_starting(client, namespace)
    everywhere = await _add_overlays(install, OVERLAYS, "")
    if not everywhere:
        await _add_overlays(install, OVERLAYS, callers_namespace)
    install.sees_all_overlays = await _add_overlays(install, CLUSTER_OVERLAYS, "") and everywhere
    return install


async def _add_overlays(install: Install, resource: Resource, namespace: str) -> bool:
    try:
        async for page in install.client.pages(resource, namespace):
            install.overlays += page["items"]
    except ApiError as error:
        return isinstance(error, NotFound)
    return True


async def _ask(client: Client, namespace: str) -> InstallFacts | Finding:
    def finding(result: Verdict, message: str, cure: str = "") -> Finding:
        return Finding("admission", result, message, cure)

    try:
        answer = await probe(client, namespace)
    except Unreachable:
        raise
    except NotAllowed as error:
        return finding(
            Verdict.UNCHECKED, f"{_cause(error)} in {namespace}; name your own namespace with -n"
        )
    except NotFound:
        return finding(Verdict.UNCHECKED, f"namespace {namespace}, or the overlay CRD, is missing")
    except ApiError as error:
        return finding(Verdict.FAULT, f"no replica answers: {error}", _NO_ANSWER)
    if isinstance(answer, InstallFacts):
        return answer
    if answer:
        return finding(
            Verdict.UNCHECKED, f"a policy or another webhook refused the test request: {answer}"
        )
    return finding(Verdict.FAULT, "the API server does not call the webhook", REINSTALL)


def _admission(install: Install) -> Finding:
    if isinstance(facts := install.facts, Finding) and facts.result is Verdict.FAULT:
        return install.fault_once_started(facts.message, facts.cure)._replace(check=facts.check)
    if isinstance(facts, Finding):
        return facts
    message = f"a replica of version {facts.version} answers, and the API server trusts it"
    if facts.refused_a_pod:
        message += ", but it recently refused a request from a pod in an untrusted namespace"
        return Finding("admission", Verdict.WARNING, message, f"Its log names the pod. {_TUNNEL}")
    return Finding("admission", Verdict.OK, message)


def _cause(error: Exception) -> str:
    missing = isinstance(error, NotAllowed) and _MISSING_RIGHT.search(str(error))
    return f"you may not {missing[1]} {missing[2]}" if missing else str(error)
