"""Finds the cluster and how to log in to it, as kubectl does."""

import contextlib
import logging
import os
import ssl
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from podoverlay.errors import UserError, suggest
from podoverlay.tree import Json

_ACCOUNT_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
# client-go sends these to no proxy from the environment.
_LOOPBACK = "localhost,127.0.0.0/8,::1"


@dataclass(frozen=True)
class Credentials:
    """Where the API server is, and how to sign in to it."""

    server: str
    namespace: str
    # Gives today's Authorization header. It may read a file or run a login plugin.
    authorization: Callable[[], str | None] = field(repr=False)
    impersonation: tuple[tuple[str, str], ...]
    ca_file: str | None
    certificate_file: str | None
    key_file: str | None
    verify: bool
    server_name: str | None
    proxy: str | None

    def ssl_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.certificate_file:
                context.load_cert_chain(self.certificate_file, self.key_file)
        except OSError as error:
            raise UserError(f"cannot use the kubeconfig's certificates: {error}") from error
        # Python 3.13's strict mode refuses the authorities of many older clusters.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not self.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context


@dataclass(frozen=True)
class _Context:
    """What the library reads from a kubeconfig's context but does not hand on."""

    namespace: str
    impersonation: tuple[tuple[str, str], ...] = ()
    token_file: Path | None = None
    proxy: str | None = None


def load_credentials(kubeconfig: str | None = None, context: str | None = None) -> Credentials:
    from kubernetes import config
    from kubernetes.client import Configuration
    from kubernetes.client.rest import should_bypass_proxies

    paths = kubeconfig or os.environ.get("KUBECONFIG") or str(Path.home() / ".kube" / "config")
    found, source = Configuration(), f"the kubeconfig {paths}"
    if any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep)):
        with _reading(source):
            chosen = _load_context(paths, context, found)
    elif not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ:
        with _reading(source := "the ServiceAccount's token"):
            config.load_incluster_config(found)
            chosen = _Context(_ACCOUNT_NAMESPACE.read_text().strip())
    else:
        raise UserError(f"no kubeconfig at {paths}; pass --kubeconfig or set KUBECONFIG")

    def authorization() -> str | None:
        with _reading(source):
            if chosen.token_file:
                # The library reads it only once.
                return f"Bearer {chosen.token_file.read_text('utf-8-sig').strip()}"
            return (found.get_api_key_with_prefix("BearerToken") or "").strip() or None

    direct = should_bypass_proxies(found.host, f"{_LOOPBACK},{found.no_proxy or ''}")
    proxy = chosen.proxy or (None if direct else found.proxy)
    if proxy and proxy.startswith("socks"):
        raise UserError("a SOCKS proxy is not supported; use an HTTP proxy, or `kubectl proxy`")
    return Credentials(
        server=found.host.rstrip("/"),
        namespace=chosen.namespace,
        authorization=authorization,
        impersonation=chosen.impersonation,
        ca_file=found.ssl_ca_cert,
        certificate_file=found.cert_file,
        key_file=found.key_file,
        verify=bool(found.verify_ssl),
        server_name=found.tls_server_name,
        proxy=(proxy if "://" in proxy else f"http://{proxy}") if proxy else None,
    )


def _load_context(paths: str, name: str | None, found: Any) -> _Context:
    from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

    files = KubeConfigMerger(paths)
    merged = files.config
    contexts = {entry.value["name"]: entry.value["context"] for entry in merged.value["contexts"]}
    # The library takes the last file's current context, and kubectl the first's.
    currents = (file.get("current-context") for file in files.config_files.values())
    name = name or next(filter(None, currents), None)
    if name not in contexts:
        lacking = f"no context {name}" if name else "no current context"
        raise UserError(f"{paths} has {lacking}; for --context, {suggest(name or '', contexts)}")
    KubeConfigLoader(merged, name, config_base_path=None).load_and_set(found)

    context = contexts[name]
    cluster = merged["clusters"].get_with_name(context["cluster"]).value["cluster"]
    entry = next((u for u in merged.value["users"] if u.value["name"] == context.get("user")), None)
    user = (entry and entry.value.get("user")) or {}
    token_file = user.get("tokenFile")
    return _Context(
        namespace=context.get("namespace") or "default",
        impersonation=tuple(_impersonation(user)),
        token_file=Path(entry.path).parent / token_file if entry and token_file else None,
        proxy=cluster.get("proxy-url"),
    )


def _impersonation(user: Json) -> Iterator[tuple[str, str]]:
    for key, header in (("as", "Impersonate-User"), ("as-uid", "Impersonate-Uid")):
        if user.get(key):
            yield header, str(user[key])
    for group in user.get("as-groups") or ():
        yield "Impersonate-Group", str(group)
    for key, values in (user.get("as-user-extra") or {}).items():
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", str(value)) for value in values)


class _PluginFailures(logging.Handler):
    """The library logs a failed login plugin and goes on, as nobody."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self._thread = threading.get_ident()
        self.cause = ""

    def emit(self, record: logging.LogRecord) -> None:
        if (record.module, record.thread) == ("kube_config", self._thread):
            # On a terminal the plugin has spoken for itself, and the library trips over that.
            spoke = "'NoneType'" in record.getMessage()
            self.cause = "see its message above" if spoke else record.getMessage()


@contextlib.contextmanager
def _reading(source: str) -> Iterator[None]:
    logging.getLogger().addHandler(failures := _PluginFailures())
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # a broken file gives errors of any type
        cause = str(error).splitlines()[0] if str(error) else type(error).__name__
        raise UserError(f"cannot use {source}: {cause}") from error
    finally:
        logging.getLogger().removeHandler(failures)
    if failures.cause:
        raise UserError(f"the login plugin of {source} failed: {failures.cause}")
