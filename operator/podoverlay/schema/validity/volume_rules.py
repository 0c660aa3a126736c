"""Rules for volumes and their sources."""

from collections.abc import Iterator
from typing import Any

from podoverlay.schema.quantity import parse_quantity
from podoverlay.schema.validity.checks import (
    Fault,
    Rules,
    Text,
    between,
    each,
    each_key,
    inside,
    needs,
    needs_any,
    never_both,
    one_of,
    when,
)
from podoverlay.schema.validity.container_rules import pod_field
from podoverlay.schema.validity.formats import (
    FILE_IN_VOLUME,
    FILE_MODE,
    LONG_NAME,
    NO_BACKSTEPS,
    NOT_EMPTY,
    RELATIVE_PATH,
    SHORT_NAME,
    is_domain,
    matching,
)
from podoverlay.tree import Json, Location, dig

_FILE_FIELDS = tuple(
    f"metadata.{name}" for name in ("name", "namespace", "uid", "labels", "annotations")
)
_CERTIFICATE_FILES = ("credentialBundlePath", "keyPath", "certificateChainPath")
_ISCSI_NAME = Text(
    matching(
        r"iqn\.\d{4}-\d{2}\.[A-Za-z0-9.-]+:[^,;*&$|\s]+|eui.[A-Za-z0-9]{16}"
        r"|naa.[A-Za-z0-9]{32}"
    ),
    "not an iSCSI name; write one such as iqn.2001-04.com.example:disk",
)
_is_host_and_port = matching(r"(?:[^:\[\]]*|\[[^\[\]]*\]):[^:\[\]]*")


def _is_signer(name: str) -> bool:
    domain, _, path = name.partition("/")
    labels_fit = all(len(label) < 64 for label in domain.split("."))
    return bool("." in domain and labels_fit and is_domain(domain) and is_domain(path))


_SIGNER = Text(_is_signer, "not a signer's name; write one such as example.com/signer")


def _is_bundle_name(name: str) -> object:
    return is_domain(name.rpartition(":")[2])


def _is_free_option(key: str) -> bool:
    return not f".{key.partition('/')[0].lower()}".endswith((".kubernetes.io", ".k8s.io"))


def _projected_files(sources: list[Json]) -> Iterator[Fault]:
    seen = set()
    for index, source in enumerate(sources):
        places: list[Location] = [
            (kind, "items", at, "path")
            for kind in ("secret", "configMap", "downwardAPI")
            for at in range(len(dig(source, kind, "items") or ()))
        ]
        places += [("clusterTrustBundle", "path")]
        places += [("podCertificate", key) for key in _CERTIFICATE_FILES]
        for place in places:
            if path := dig(source, *place):
                if path in seen:
                    yield Fault((index, *place), "another source writes this file; choose another")
                seen.add(path)


def _trust_bundle(bundle: Json) -> Iterator[Fault]:
    if bundle.get("name") is not None and bundle.get("labelSelector") is not None:
        yield Fault(("labelSelector",), "can't be combined with name; use signerName")


def _certificate_lifetime(certificate: Json) -> Iterator[Fault]:
    domain = "." + str(certificate.get("signerName")).partition("/")[0]
    days = 1 if domain.endswith(".kubernetes.io") else 91
    yield from inside("maxExpirationSeconds", between(3600, days * 86400))(certificate)


def _access_modes(modes: list[Any]) -> Iterator[Fault]:
    if "ReadWriteOncePod" in modes and len(set(modes)) > 1:
        yield Fault((), "ReadWriteOncePod can't be combined with another mode; keep one")


def _claim(claim: Json) -> Iterator[Fault]:
    place = ("resources", "requests", "storage")
    if (size := dig(claim, *place)) is None:
        yield Fault(place, "is required; set it", mendable=True)
    elif parse_quantity(size) == 0:
        yield Fault(place, "a claim can't be empty; ask for more than 0")
    source, reference = claim.get("dataSource"), claim.get("dataSourceRef")
    if source and reference:
        differ = [k for k in ("apiGroup", "kind", "name") if source.get(k) != reference.get(k)]
        if differ or reference.get("namespace"):
            mendable = all(key not in source or key not in reference for key in differ)
            message = "differs from dataSourceRef; keep only that"
            yield Fault(("dataSource",), message, mendable and not reference.get("namespace"))


def _data_source(source: Json) -> Iterator[Fault]:
    if not source.get("apiGroup") and source.get("kind") not in (None, "PersistentVolumeClaim"):
        message = "is required for any kind but PersistentVolumeClaim; set it"
        yield Fault(("apiGroup",), message, mendable="apiGroup" not in source)


def _iscsi_name_length(volume: Json) -> Iterator[Fault]:
    disk = volume["iscsi"]
    if (
        disk.get("initiatorName")
        and len(f"{volume.get('name')}:{disk.get('targetPortal', '')}") > 64
    ):
        yield Fault(("name",), "with targetPortal it passes 64 characters; use a shorter name")


def _fibre_channel_lun(disk: Json) -> Iterator[Fault]:
    yield from needs("lun")(disk)
    yield from inside("lun", between(0, 255))(disk)


def _azure_disk(disk: Json) -> Iterator[Fault]:
    start = "/subscriptions/" if disk.get("kind") == "Managed" else "https://"
    if not (uri := str(disk["diskURI"])).startswith(start):
        mendable = "kind" not in disk and uri.startswith("/subscriptions/")
        yield Fault(("diskURI",), f"does not fit the disk's kind; start it with {start}", mendable)


RULES: Rules = {
    "Volume": [when("iscsi", _iscsi_name_length)],
    "Volume.name": [SHORT_NAME],
    "HostPathVolumeSource.path": [NO_BACKSTEPS],
    "NFSVolumeSource.path": [
        Text(lambda path: path.startswith("/"), "not an absolute path; start it with /")
    ],
    "ImageVolumeSource": [needs("reference")],
    "CSIVolumeSource.driver": [
        Text(
            lambda name: len(name) < 64 and is_domain(name.lower()),
            "not a driver's name; use at most 63 letters, digits, '-' and '.'",
        )
    ],
    "CSIVolumeSource.nodePublishSecretRef": [needs("name"), inside("name", LONG_NAME)],
    # Files from the API.
    "SecretVolumeSource": [needs("secretName")],
    "SecretVolumeSource.defaultMode": [FILE_MODE],
    "ConfigMapVolumeSource": [needs("name")],
    "ConfigMapVolumeSource.defaultMode": [FILE_MODE],
    "KeyToPath.path": [FILE_IN_VOLUME],
    "KeyToPath.mode": [FILE_MODE],
    "DownwardAPIVolumeSource.defaultMode": [FILE_MODE],
    "DownwardAPIVolumeFile": [
        needs_any("fieldRef", "resourceFieldRef"),
        never_both("fieldRef", "resourceFieldRef"),
    ],
    "DownwardAPIVolumeFile.path": [FILE_IN_VOLUME],
    "DownwardAPIVolumeFile.mode": [FILE_MODE],
    "DownwardAPIVolumeFile.fieldRef": [pod_field(*_FILE_FIELDS)],
    "DownwardAPIVolumeFile.resourceFieldRef": [needs("containerName")],
    "ProjectedVolumeSource.defaultMode": [FILE_MODE],
    "ProjectedVolumeSource.sources": [_projected_files],
    "SecretProjection": [needs("name")],
    "ConfigMapProjection": [needs("name")],
    "ServiceAccountTokenProjection.path": [FILE_IN_VOLUME],
    "ServiceAccountTokenProjection.expirationSeconds": [between(600, 2**32)],
    "ClusterTrustBundleProjection": [
        needs_any("name", "signerName"),
        never_both("name", "signerName"),
        _trust_bundle,
    ],
    "ClusterTrustBundleProjection.name": [Text(_is_bundle_name, LONG_NAME.message).strict],
    "ClusterTrustBundleProjection.signerName": [_SIGNER.strict],
    "ClusterTrustBundleProjection.path": [FILE_IN_VOLUME],
    "PodCertificateProjection": [needs_any(*_CERTIFICATE_FILES), _certificate_lifetime],
    "PodCertificateProjection.signerName": [_SIGNER],
    "PodCertificateProjection.keyType": [
        one_of("RSA3072", "RSA4096", "ECDSAP256", "ECDSAP384", "ECDSAP521", "ED25519")
    ],
    **{f"PodCertificateProjection.{key}": [FILE_IN_VOLUME] for key in _CERTIFICATE_FILES},
    # Claims made for the pod.
    "EphemeralVolumeSource": [needs("volumeClaimTemplate")],
    "PersistentVolumeClaimSpec": [needs("accessModes"), _claim],
    "PersistentVolumeClaimSpec.accessModes": [each(NOT_EMPTY), _access_modes],
    "PersistentVolumeClaimSpec.volumeMode": [NOT_EMPTY],
    "PersistentVolumeClaimSpec.storageClassName": [LONG_NAME],
    "PersistentVolumeClaimSpec.volumeAttributesClassName": [LONG_NAME],
    "TypedLocalObjectReference": [_data_source],
    "TypedLocalObjectReference.apiGroup": [LONG_NAME],
    "TypedObjectReference": [_data_source],
    "TypedObjectReference.apiGroup": [LONG_NAME],
    "TypedObjectReference.namespace": [SHORT_NAME],
    # Drivers that are built into Kubernetes.
    "AWSElasticBlockStoreVolumeSource.partition": [between(0, 255)],
    "AzureDiskVolumeSource": [when("diskURI", _azure_disk)],
    "AzureDiskVolumeSource.cachingMode": [NOT_EMPTY],
    "AzureDiskVolumeSource.kind": [NOT_EMPTY],
    "CinderVolumeSource.secretRef": [needs("name")],
    "FCVolumeSource": [
        needs_any("targetWWNs", "wwids"),
        never_both("targetWWNs", "wwids"),
        when("targetWWNs", _fibre_channel_lun),
    ],
    "FlexVolumeSource.options": [
        each_key(Text(_is_free_option, "Kubernetes reserves this domain; choose another"))
    ],
    "FlockerVolumeSource": [
        needs_any("datasetName", "datasetUUID"),
        never_both("datasetName", "datasetUUID"),
    ],
    "FlockerVolumeSource.datasetName": [Text(lambda name: "/" not in name, "has a /; take it out")],
    "GCEPersistentDiskVolumeSource.partition": [between(0, 255)],
    "GitRepoVolumeSource.directory": [RELATIVE_PATH],
    "ISCSIVolumeSource": [
        when("chapAuthDiscovery", needs("secretRef")),
        when("chapAuthSession", needs("secretRef")),
    ],
    "ISCSIVolumeSource.iqn": [_ISCSI_NAME],
    "ISCSIVolumeSource.initiatorName": [_ISCSI_NAME.strict],
    "ISCSIVolumeSource.lun": [between(0, 255)],
    "QuobyteVolumeSource.registry": [
        Text(
            lambda pairs: all(map(_is_host_and_port, pairs.split(","))),
            "not a list of servers; write host:port, with commas between them",
        )
    ],
    "QuobyteVolumeSource.tenant": [Text(lambda uuid: len(uuid) < 65, "too long; use a UUID")],
    "ScaleIOVolumeSource": [needs("volumeName")],
    "StorageOSVolumeSource": [needs("volumeName")],
    "StorageOSVolumeSource.volumeName": [SHORT_NAME],
    "StorageOSVolumeSource.volumeNamespace": [SHORT_NAME],
    "StorageOSVolumeSource.secretRef": [needs("name")],
}
