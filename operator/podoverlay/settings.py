"""The operator's settings. Flags, environment variables and the docs all follow from this class."""

from dataclasses import dataclass, field
from typing import Any

from podoverlay.names import OPERATOR_NAMESPACE, SYSTEM_NAMESPACE, TLS_SECRET

# A replica whose watch has shown no sign of life for this many of its lengths is restarted.
SILENT_WATCHES = 3
# A status has a cap of its own, so that it waits behind no rollout. Writing one costs the API
# server little, as that calls no webhook and wakes no controller.
STATUS_WRITES_PER_WRITE = 10


def _setting(default: Any, description: str, minimum: float | None = None) -> Any:
    return field(default=default, metadata={"help": description, "minimum": minimum})


@dataclass(frozen=True)
class Settings:
    """Each field is one flag of `podoverlay run`."""

    kubeconfig: str = _setting("", "Kubeconfig file. In a pod, the ServiceAccount is used.")
    context: str = _setting("", "Kubeconfig context.")
    namespace: str = _setting(
        OPERATOR_NAMESPACE, "The operator's own namespace. No overlay applies there."
    )
    host: str = _setting(
        "", "Address to listen on. By default, every address of the pod's IP family."
    )
    pod_ip: str = _setting("", "The pod's first IP address, which the chart fills in.")
    webhook_port: int = _setting(9443, "Port of the webhooks, with TLS.", 1)
    http_port: int = _setting(8080, "Port of /healthz, /readyz, /metrics and peers' notices.", 1)
    peers: str = _setting(
        "", "HOST:PORT of the replicas, with commas between. A name may stand for many addresses."
    )
    trusted_namespaces: str = _setting(
        "",
        "Namespaces, with commas between, whose pods may call the operator besides kube-system's.",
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
        20.0,
        "Most writes a second to workloads, pods and Events; ten times as many to overlays' "
        "status. 0 means no limit.",
        0,
    )
    workers: int = _setting(
        4, "How many workloads, and how many overlays' statuses, are written at once.", 1
    )
    lease_seconds: int = _setting(
        10, "How long the other replicas wait for a leader that has died.", 2
    )
    watch_seconds: int = _setting(
        60, "How long one watch lasts. /healthz fails after three with no sign of life.", 1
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
