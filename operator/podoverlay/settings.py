"""The operator's settings. Flags, environment variables and the docs all follow from this class."""

from dataclasses import dataclass, field
from typing import Any

from podoverlay.names import OPERATOR_NAMESPACE, SYSTEM_NAMESPACE, TLS_SECRET

# A replica whose watch has shown no sign of life for this many of its lengths is restarted.
SILENT_WATCHES = 3


def _setting(default: Any, description: str, minimum: float | None = None) -> Any:
    return field(default=default, metadata={"help": description, "minimum": minimum})


@dataclass(frozen=True)
class Settings:
    """Each field is one flag of `podoverlay run`."""

    kubeconfig: str = _setting("", "Kubeconfig file. In a pod, the ServiceAccount is used.")
    context: str = _setting("", "Kubeconfig context.")
    namespace: str = _setting(OPERATOR_NAMESPACE, "Where its Secret and Lease are. Never watched.")
    host: str = _setting("", "Address to listen on. Empty means all of its pod's family.")
    pod_ip: str = _setting("", "Its pod's first address, which the chart fills in.")
    webhook_port: int = _setting(9443, "Port of the webhooks, with TLS.", 1)
    http_port: int = _setting(8080, "Port of /healthz, /readyz, /metrics and peers' notices.", 1)
    peers: str = _setting(
        "", "HOST:PORT of the replicas, with commas between. A name may stand for many addresses."
    )
    trusted_namespaces: str = _setting(
        "", "Whose pods may call it beside kube-system's and its own, with commas between."
    )
    client_authority: str = _setting(
        "", "A certificate in PEM. The webhooks then answer only clients that it has signed."
    )
    manage_certificates: bool = _setting(
        True, "Make and renew the certificate. Turn off if cert-manager fills the Secret."
    )
    tls_secret: str = _setting(TLS_SECRET, "The Secret that holds the certificate.")
    certificate_seconds: int = _setting(
        90 * 24 * 3600, "Lifetime of a certificate. It is renewed with a third left.", 10
    )
    request_rate: float = _setting(
        20.0, "Most writes a second by the reconciler; low, to spare the API server. 0: no cap.", 0
    )
    workers: int = _setting(4, "Patches that the reconciler has under way at once.", 1)
    lease_seconds: int = _setting(10, "How long a dead leader is waited for.", 2)
    watch_seconds: int = _setting(
        60, "Length of one watch. Three of them with no sign of life fail /healthz.", 1
    )
    drain_seconds: float = _setting(
        5.0, "How long to go on serving after SIGTERM, while the Service drops this replica.", 0
    )
    log_level: str = _setting("info", "debug, info, warning or error.")

    @property
    def unwatched_namespaces(self) -> tuple[str, str]:
        return SYSTEM_NAMESPACE, self.namespace

    @property
    def listen_address(self) -> str | None:
        """Returns the address to listen on. A caller is looked up by its pod's first address, so no
        other family may reach us."""
        return self.host or (self.pod_ip and ("::" if ":" in self.pod_ip else "0.0.0.0")) or None
