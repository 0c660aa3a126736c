"""Short digests that tell a change of overlays from a change of only what they read."""

from hashlib import sha256


def digest_of(text: bytes) -> str:
    return sha256(text).hexdigest()[:16]


def with_inputs(digest: str, inputs: bytes) -> str:
    return f"{digest}.{digest_of(inputs)}" if inputs else digest


def alike_but_for_inputs(one: str, other: str) -> bool:
    return one.partition(".")[0] == other.partition(".")[0]
