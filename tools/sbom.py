"""The CycloneDX bill of the Python packages in the image."""

from pathlib import Path

from cyclonedx.model.bom import Bom
from cyclonedx.model.component import Component, ComponentType
from cyclonedx.model.license import DisjunctiveLicense
from cyclonedx.output.json import JsonV1Dot6
from packageurl import PackageURL
from packaging.requirements import Requirement

from podoverlay.version import __version__

# The lock file serves every platform, and its markers ask for these.
_IN_THE_IMAGE = {
    "sys_platform": "linux",
    "implementation_name": "cpython",
    "platform_python_implementation": "CPython",
    "python_version": "3.12",
    "python_full_version": "3.12.0",
}


def sbom(lock_file: Path) -> str:
    pins = map(Requirement, lock_file.read_text().splitlines())
    libraries = [_library(it) for it in pins if not it.marker or it.marker.evaluate(_IN_THE_IMAGE)]
    # It gets no package URL, which would name a package of the public index.
    operator = Component(
        type=ComponentType.APPLICATION,
        name="podoverlay",
        version=__version__,
        bom_ref="podoverlay",
        licenses=[DisjunctiveLicense(id="Apache-2.0")],
    )
    bom = Bom(components=libraries)
    bom.metadata.component = operator
    bom.register_dependency(operator, libraries)
    return JsonV1Dot6(bom).output_as_string(indent=2) + "\n"


def _library(pin: Requirement) -> Component:
    [exactly] = pin.specifier
    url = PackageURL("pypi", name=pin.name, version=exactly.version)
    return Component(name=pin.name, version=exactly.version, purl=url, bom_ref=str(url))
