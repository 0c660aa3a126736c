"""Keeps the certificate Secret, the caBundles and the listener's certificate in step.

Every replica does this. Writes carry the version that they read, so only one of them wins.
"""

import asyncio
import base64
import logging
import ssl
import tempfile
import time
from collections.abc import Awaitable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

from cryptography import x509

from podoverlay.errors import UserError
from podoverlay.kube.client import APPLY_PATCH, JSON_PATCH, Client
from podoverlay.kube.errors import ApiError, Conflict, safe_to_log
from podoverlay.kube.informer import Informer
from podoverlay.kube.resources import MUTATING, SECRETS, VALIDATING
from podoverlay.kube.waiting import until_set
from podoverlay.metrics import Metrics
from podoverlay.names import INSTALL_NAME
from podoverlay.pki import BUNDLE, CERTIFICATE, KEY, as_bundle, authorities, renewed
from podoverlay.resource import Resource
from podoverlay.settings import SILENT_WATCHES, Settings
from podoverlay.tree import Json, dig
from podoverlay.webhook.peers import Peers

logger = logging.getLogger(__name__)

# API servers learn of a new caBundle through their own watches.
_TRUST_SECONDS = 1


class CertificateKeeper:
    """Renews the certificate, and loads it into `ssl_context` with no restart."""

    def __init__(self, client: Client, settings: Settings, peers: Peers, metrics: Metrics) -> None:
        self._client, self._settings, self._metrics = client, settings, metrics
        self._objects: dict[str, Json] = {}
        self._changed = asyncio.Event()
        # The certificate, and since when by the monotonic clock.
        self.served, self._served_since = b"", 0.0
        self._peers, self.ssl_context = peers, _server_context(settings.client_authority)
        self.loaded = asyncio.Event()
        seconds = settings.watch_seconds
        self.informers = [
            Informer(client, SECRETS, self, seconds, settings.namespace, settings.tls_secret)
        ] + [
            Informer(client, resource, self, seconds, name=INSTALL_NAME)
            for resource in (MUTATING, VALIDATING)
            if settings.manage_certificates
        ]

    def replace(self, resource: Resource, objects: list[Json]) -> None:
        self.delete({"kind": resource.kind})
        for obj in objects:
            self.put(obj)

    def put(self, obj: Json) -> None:
        self._objects[obj["kind"]] = obj
        self._changed.set()

    def delete(self, obj: Json) -> None:
        self._objects.pop(obj["kind"], None)
        self._changed.set()

    async def run(self) -> None:
        for informer in self.informers:
            await informer.filled.wait()
        while True:
            self._changed.clear()
            pause = min(60, self._settings.certificate_seconds / 30)
            try:
                if not await self._keep():
                    pause = 1
            except Conflict:
                pause = 1  # another replica was quicker
            except (ApiError, OSError, ValueError) as error:
                logger.warning(
                    "cannot keep the certificate in the Secret %s and the webhook "
                    "configurations: %s",
                    self._settings.tls_secret,
                    safe_to_log(error),
                )
                pause = 2
            await until_set(self._changed, pause)

    async def _keep(self) -> bool:
        """Returns false while an earlier authority must stay trusted."""
        encoded = dig(self._objects, SECRETS.kind, "data") or {}
        data = {key: base64.b64decode(value) for key, value in encoded.items()}
        now, earlier = datetime.now(UTC), list[x509.Certificate]()
        if self._settings.manage_certificates:
            lifetime = timedelta(seconds=self._settings.certificate_seconds)
            if fresh := renewed(data, self._hosts(), now, lifetime):
                await self._store(fresh)
                return True
            own = authorities(data[BUNDLE], now)
            earlier = [it for it in self._trusted(now) if it not in own]
            if earlier and await self._is_served_by_all(data[CERTIFICATE]):
                logger.info("an earlier authority is no longer trusted")
                earlier = []
            await self._inject(base64.b64encode(as_bundle([*own, *earlier])).decode())
        if not data.get(CERTIFICATE) or not data.get(KEY):
            logger.warning("waiting for a certificate in the Secret %s", self._settings.tls_secret)
        elif self.served != data[CERTIFICATE]:
            if self.served:
                await asyncio.sleep(_TRUST_SECONDS)
            self._serve(data[CERTIFICATE], data[KEY])
        return not earlier

    async def _is_served_by_all(self, certificate: bytes) -> bool:
        """Returns whether every replica serves the new certificate. A replica that has not followed
        the Secret for so long has been restarted."""
        patience = (SILENT_WATCHES + 1) * self._settings.watch_seconds
        return self.served == certificate and (
            time.monotonic() - self._served_since > patience
            or await self._peers.all_serve(certificate)
        )

    def _client_configs(self) -> Iterator[Json]:
        for resource in (MUTATING, VALIDATING):
            yield from (
                it["clientConfig"] for it in dig(self._objects, resource.kind, "webhooks") or ()
            )

    def _trusted(self, now: datetime) -> list[x509.Certificate]:
        bundles = dict.fromkeys(it.get("caBundle", "") for it in self._client_configs())
        return [it for bundle in bundles for it in authorities(base64.b64decode(bundle), now)]

    def _hosts(self) -> set[str]:
        """Returns every name by which the webhook configurations call us."""
        hosts = {f"{INSTALL_NAME}.{self._settings.namespace}.svc"}
        for called in self._client_configs():
            if service := called.get("service"):
                hosts.add(f"{service['name']}.{service['namespace']}.svc")
            elif host := urlsplit(called["url"]).hostname:
                hosts.add(host)
        return hosts

    async def _store(self, data: dict[str, bytes]) -> None:
        name = self._settings.tls_secret
        path = SECRETS.path(self._settings.namespace, name)
        encoded = {"data": {key: base64.b64encode(value).decode() for key, value in data.items()}}
        if secret := self._objects.get(SECRETS.kind):
            await self._write(SECRETS, self._client.replace(path, secret | encoded))
            logger.info("certificate renewed")
        else:
            # Only an apply can be limited by RBAC to creating one name.
            empty = {"apiVersion": "v1", "kind": SECRETS.kind, "metadata": {"name": name}}
            creating = self._client.patch(
                path, empty, APPLY_PATCH, fieldManager="podoverlay-create"
            )
            await self._write(SECRETS, creating)

    async def _write(self, resource: Resource, request: Awaitable[Json]) -> None:
        """Keeps the answer, unless the watch has brought news while it was on its way."""
        before, written = self._objects.get(resource.kind), await request
        if self._objects.get(resource.kind) is before:
            self.put(written)

    async def _inject(self, bundle: str) -> None:
        for resource in (MUTATING, VALIDATING):
            configuration = self._objects.get(resource.kind, {})
            operations = [
                {"op": "add", "path": f"/webhooks/{index}/clientConfig/caBundle", "value": bundle}
                for index, webhook in enumerate(configuration.get("webhooks") or ())
                if webhook["clientConfig"].get("caBundle") != bundle
            ]
            if operations:
                version = configuration["metadata"]["resourceVersion"]
                operations.append(
                    {"op": "add", "path": "/metadata/resourceVersion", "value": version}
                )
                path = resource.path(name=INSTALL_NAME)
                await self._write(resource, self._client.patch(path, operations, JSON_PATCH))

    def _serve(self, certificate: bytes, key: bytes) -> None:
        """Open connections go on; new ones get the new certificate."""
        with tempfile.TemporaryDirectory() as folder:
            chain = Path(folder, "chain.pem")
            chain.write_bytes(certificate + b"\n" + key)
            # A pair that does not fit would leave the live context half changed.
            ssl.create_default_context(ssl.Purpose.CLIENT_AUTH).load_cert_chain(chain)
            self.ssl_context.load_cert_chain(chain)
        self.served, self._served_since = certificate, time.monotonic()
        expiry = x509.load_pem_x509_certificate(certificate).not_valid_after_utc
        self._metrics.certificate_expiry.set(expiry.timestamp())
        self.loaded.set()
        logger.info("certificate loaded", extra={"expires": expiry.isoformat()})


def _server_context(client_authority: str) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    if client_authority:
        try:
            context.load_verify_locations(cadata=client_authority)
        except (ssl.SSLError, TypeError) as error:
            raise UserError(
                "--client-authority: expected the text of a certificate in PEM"
            ) from error
        context.verify_mode = ssl.CERT_REQUIRED
    return context
