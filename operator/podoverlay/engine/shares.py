"""Which workloads are within an overlay's `percent`."""

from hashlib import sha256


def bucket_of(overlay_name: str, namespace: str, workload_name: str) -> int:
    """From 0 to 99. It is within any percent above that.

    This must never change, or an upgrade would move workloads between a canary and its original.
    """
    digest = sha256(f"{overlay_name}/{namespace}/{workload_name}".encode()).digest()
    return int.from_bytes(digest[:8], "big") % 100
