"""The checks of the operator itself. `examine` names each finding after its check."""

import asyncio
import base64
import contextlib
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime
from itertools import product

from cryptography import x509

from podoverlay.doctor.findings import REINSTALL, Finding, Install, Verdict, fault, ok
from podoverlay.errors import abridge
from podoverlay.install.shipped import shipped_manifests
from podoverlay.install.webhooks import mutating_webhooks, validating_webhooks
from podoverlay.kube.client import Client
from podoverlay.kube.errors import ApiError
from podoverlay.kube.resources import (
    ACCESS_REVIEWS,
    DEPLOYMENTS,
    LEASES,
    MUTATING,
    PODS,
    POLICIES,
    POLICY_BINDINGS,
    SECRETS,
    SERVICES,
    VALIDATING,
)
from podoverlay.names import (
    FIRST_NAME,
    INSTALL_NAME,
    KINDS_NAME,
    TLS_SECRET,
    WEBHOOK_POLICY_NAME,
    operator_account,
)
from podoverlay.pki import BUNDLE, CERTIFICATE, authorities
from podoverlay.status.pods import is_over, why_it_waits
from podoverlay.timestamps import seconds_of, timestamp
from podoverlay.tree import Json, annotations_of, dig

_INJECTED_BY = "cert-manager.io/inject-ca-from"
_ISSUED_SECRET = "podoverlay-issued-tls"
_FILLED_IN = "The operator or cert-manager should fill this in. Look at their logs."
# A certificate is renewed with a third of its life left.
_LEAST_LIFE_LEFT = 0.2
# Without the right to read one of these, only that check is off.
_CHECKS_THAT_NEED = {
    "nodes": "that an overlay's pods would fit on no node",
    "priorityclasses": "that a PriorityClass is missing",
    "runtimeclasses": "that a RuntimeClass is missing",
    "serviceaccounts": "that a ServiceAccount is missing",
    "events": "a volume that can't be mounted, or a node that an autoscaler is adding",
}


async def replicas(install: Install) -> AsyncIterator[Finding]:
    client, namespace = install.client, install.namespace
    if not (deployment := await client.find(DEPLOYMENTS.path(namespace, INSTALL_NAME))):
        if address := await _outside_address(install):
            yield ok(f"the operator runs outside the cluster, at {address}")
        else:
            yield fault(f"namespace {namespace} has no Deployment {INSTALL_NAME}", REINSTALL)
        return
    ready, wanted = dig(deployment, "status", "readyReplicas") or 0, deployment["spec"]["replicas"]
    message = f"{ready} of {wanted} are ready"
    cure = f"`kubectl describe pods -n {namespace}` says why a replica is not ready."
    if wanted < 2:
        cure = (
            "Set the chart value `replicas` to 2, so that workloads are admitted during a restart."
        )
    if ready >= max(wanted, 2):
        yield ok(message)
    elif install.is_starting and ready < wanted:
        command = f"kubectl rollout status deployment/{INSTALL_NAME} -n {namespace}"
        cure = "Wait for this command to finish, and then run `podoverlay doctor` again:"
        yield Finding(
            "", Verdict.WARNING, f"the operator is still starting; {message}", cure, command
        )
    else:
        message = "; ".join(
            filter(None, (message, await why_no_replica_starts(client, deployment)))
        )
        yield Finding("", Verdict.WARNING if ready else Verdict.FAULT, message, cure)


async def _outside_address(install: Install) -> str:
    """Returns where the API server calls it, by a URL or through an ExternalName Service."""
    hooks = await install.client.find(MUTATING.path(name=INSTALL_NAME))
    called = dig(hooks, "webhooks", 0, "clientConfig") or {}
    if url := called.get("url"):
        return url.rpartition("/")[0]
    service = await install.client.find(SERVICES.path(install.namespace, INSTALL_NAME))
    host = dig(service, "spec", "externalName")
    return f"https://{host}:{dig(called, 'service', 'port')}" if host and called else ""


async def webhooks(install: Install) -> AsyncIterator[Finding]:
    sound = True
    shipped = {MUTATING: mutating_webhooks(install.kinds), VALIDATING: validating_webhooks()}
    for resource, expected in shipped.items():
        found = await install.client.find(resource.path(name=INSTALL_NAME))
        hooks = {hook["name"]: hook for hook in dig(found, "webhooks") or ()}
        stale = [
            hook["name"]
            for hook in expected
            if dig(hooks, hook["name"], "matchConditions") != hook.get("matchConditions")
            or hook["name"] not in hooks
        ]
        untrusting = [name for name, it in hooks.items() if not it["clientConfig"].get("caBundle")]
        if not found:
            yield fault(f"the {resource.kind} {INSTALL_NAME} is missing", REINSTALL)
        elif stale:
            yield fault(f"webhooks missing or from another release: {abridge(stale)}", REINSTALL)
        elif untrusting:
            yield install.fault_once_started(f"no caBundle in {abridge(untrusting)}", _FILLED_IN)
        sound = sound and not (stale or untrusting)
    if sound and not await install.client.find(MUTATING.path(name=FIRST_NAME)):
        yield fault(f"the {MUTATING.kind} {FIRST_NAME} is missing", REINSTALL)
    elif sound:
        yield ok(f"all {sum(map(len, shipped.values()))} are registered")


async def certificate(install: Install) -> AsyncIterator[Finding]:
    client, name = (
        install.client,
        _ISSUED_SECRET if await _uses_cert_manager(install) else TLS_SECRET,
    )
    secret = await client.find(SECRETS.path(install.namespace, name))
    encoded = dig(secret, "data", CERTIFICATE)
    cure = (
        f"Delete the Secret {name} in {install.namespace} so that a new certificate is issued, "
        "and read the operator's logs."
    )
    try:
        served = x509.load_pem_x509_certificate(base64.b64decode(encoded or ""))
    except ValueError:
        cure = cure if encoded else _FILLED_IN
        yield install.fault_once_started(f"the Secret {name} holds no certificate", cure)
        return
    start, end = (
        it.timestamp() for it in (served.not_valid_before_utc, served.not_valid_after_utc)
    )
    if (left := end - client.server_time()) <= 0:
        yield fault(f"it expired at {timestamp(end)}", cure)
    elif left < _LEAST_LIFE_LEFT * (end - start):
        yield Finding(
            "", Verdict.WARNING, f"it has not been renewed, and expires at {timestamp(end)}", cure
        )
    elif others := await _trusting_others(client, dig(secret, "data", BUNDLE) or ""):
        message = (
            f"{abridge(others)} still trusts an authority that the Secret {name} does not hold"
        )
        cure = (
            "The operator removes the old authority once every replica serves the new certificate. "
            "If this warning stays, look at the replicas' logs. With cert-manager, remove the "
            "caBundles so that it fills them in again."
        )
        yield Finding("", Verdict.WARNING, message, cure)
    else:
        yield ok(f"it is valid until {timestamp(end)}")


async def _trusting_others(client: Client, bundle: str) -> list[str]:
    """Returns the webhook configurations whose caBundles hold more than this one."""

    def held_by(encoded: str) -> set[x509.Certificate]:
        return set(authorities(base64.b64decode(encoded), datetime.now(UTC)))

    found = []
    for resource, name in (
        (MUTATING, INSTALL_NAME),
        (VALIDATING, INSTALL_NAME),
        (MUTATING, KINDS_NAME),
        (MUTATING, FIRST_NAME),
    ):
        hooks = dig(await client.find(resource.path(name=name)), "webhooks") or ()
        bundles = {hook["clientConfig"].get("caBundle", "") for hook in hooks}
        if any(held_by(it) - held_by(bundle) for it in bundles):
            found.append(f"{resource.kind.lower()}/{name}")
    return found


async def leader(install: Install) -> AsyncIterator[Finding]:
    client = install.client
    lease = dig(await client.find(LEASES.path(install.namespace, INSTALL_NAME)), "spec") or {}
    cure = (
        "Until a replica is the leader, changes to overlays do not reach existing workloads. "
        "Look at the replicas' logs."
    )
    if not (holder := lease.get("holderIdentity")) or "renewTime" not in lease:
        yield install.fault_once_started("nobody holds the Lease", cure)
    elif client.server_time() - seconds_of(lease["renewTime"]) > lease.get(
        "leaseDurationSeconds", 0
    ):
        yield install.fault_once_started(
            f"{holder} has not renewed the Lease since {lease['renewTime']}", cure
        )
    else:
        yield ok(f"{holder} leads")


async def rights(install: Install) -> AsyncIterator[Finding]:
    needed = list(shipped_rights(shipped_manifests(), install.namespace))
    if await _uses_cert_manager(install):
        needed = [it for it in needed if it["resource"] == LEASES.plural or not it["name"]]
    for resource, loss in _CHECKS_THAT_NEED.items():
        optional = [it for it in needed if it["resource"] == resource and it["verb"] != "create"]
        if missing := await missing_rights(install, optional):
            needed = [it for it in needed if it not in optional]
            message = f"the operator may not {missing}, so it does not see {loss}"
            yield Finding("", Verdict.WARNING, message, REINSTALL)
    if missing := await missing_rights(install, needed):
        yield fault(f"the operator may not {missing}", REINSTALL)
    elif not await _is_confined(install.client):
        message = (
            f"the policy {WEBHOOK_POLICY_NAME} is missing or does not deny, so the operator's "
            "account could change its webhooks to intercept any resource"
        )
        yield fault(message, REINSTALL)
    else:
        yield ok(f"the operator has all {len(needed)} permissions that it needs")


async def _is_confined(client: Client) -> bool:
    paths = (it.path(name=WEBHOOK_POLICY_NAME) for it in (POLICIES, POLICY_BINDINGS))
    policy, binding = [await client.find(path) for path in paths]
    return bool(policy) and "Deny" in (dig(binding, "spec", "validationActions") or ())


def shipped_rights(manifests: list[Json], namespace: str) -> Iterator[Json]:
    """Yields what these manifests bind to the operator, each as an access review asks it."""
    bound = [obj["roleRef"] for obj in manifests if "roleRef" in obj]
    for role in manifests:
        if any(
            (it["kind"], it["name"]) == (role["kind"], role["metadata"]["name"]) for it in bound
        ):
            for rule in role.get("rules", ()):
                lists = [rule[key] for key in ("verbs", "apiGroups", "resources")]
                for verb, group, path, name in product(*lists, rule.get("resourceNames", [""])):
                    resource, _, subresource = path.partition("/")
                    yield {
                        "verb": verb,
                        "group": group,
                        "resource": resource,
                        "subresource": subresource,
                        "name": name,
                        "namespace": namespace if role["kind"] == "Role" else "",
                    }


async def missing_rights(install: Install, needed: list[Json]) -> str:
    async def is_allowed(attributes: Json) -> bool:
        groups = ["system:authenticated", "system:serviceaccounts"]
        groups.append(f"system:serviceaccounts:{install.namespace}")
        spec = {"user": operator_account(install.namespace), "groups": groups}
        body = {"spec": spec | {"resourceAttributes": attributes}}
        return (await install.client.create(ACCESS_REVIEWS.path(), body))["status"]["allowed"]

    # The first goes alone, as the caller may not ask at all.
    allowed = [await is_allowed(needed[0]), *await asyncio.gather(*map(is_allowed, needed[1:]))]
    missing = (
        f"{it['verb']} {it['resource']}/{it['subresource']}".removesuffix("/")
        for it, granted in zip(needed, allowed, strict=True)
        if not granted
    )
    return abridge(dict.fromkeys(missing), 8)


async def _uses_cert_manager(install: Install) -> bool:
    hooks = await install.client.find(MUTATING.path(name=INSTALL_NAME))
    return _INJECTED_BY in annotations_of(hooks)


# For a first pull of the image, and then for the Service and the Lease once the replicas are ready.
_START_SECONDS, _SETTLING_SECONDS = 300, 10


async def is_starting(client: Client, namespace: str) -> bool:
    """Returns whether the install is still starting. False if the caller may not see the
    Deployment."""
    with contextlib.suppress(ApiError):
        deployment = await client.get(DEPLOYMENTS.path(namespace, INSTALL_NAME))
        conditions = {it["type"]: it for it in dig(deployment, "status", "conditions") or ()}
        since, seconds = deployment["metadata"]["creationTimestamp"], _START_SECONDS
        if not deployment["spec"]["replicas"] or client.server_time() > seconds_of(since) + seconds:
            return False
        if dig(conditions, "Available", "status") == "True":
            since, seconds = conditions["Available"]["lastTransitionTime"], _SETTLING_SECONDS
        is_new = client.server_time() <= seconds_of(since) + seconds
        return is_new and not await why_no_replica_starts(client, deployment)
    return False


async def why_no_replica_starts(client: Client, deployment: Json) -> str:
    """Returns the cause. Empty unless the Deployment or one of its pods names a cause."""
    for condition in dig(deployment, "status", "conditions") or ():
        if (condition["type"], condition["status"]) == ("ReplicaFailure", "True"):
            return condition["message"]
    namespace, selector = (
        deployment["metadata"]["namespace"],
        f"app.kubernetes.io/name={INSTALL_NAME}",
    )
    with contextlib.suppress(ApiError):
        async for page in client.pages(PODS, namespace, labelSelector=selector):
            for pod in (it for it in page["items"] if not is_over(it)):
                if cause := why_it_waits(pod).get("message"):
                    return f"{pod['metadata']['name']}: {cause}"
    return ""
