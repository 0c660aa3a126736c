"""How the Kubernetes API names a kind of object."""

from typing import NamedTuple
from urllib.parse import quote


class Resource(NamedTuple):
    """A kind at one version of its group."""

    group: str
    version: str
    plural: str
    kind: str

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}".removeprefix("/")

    @property
    def crd_name(self) -> str:
        return f"{self.plural}.{self.group}"

    @property
    def root(self) -> str:
        return f"/apis/{self.api_version}" if self.group else f"/api/{self.version}"

    def path(self, namespace: str = "", name: str = "") -> str:
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        return f"{self.root}{scope}/{self.plural}/{quote(name, safe='')}".removesuffix("/")
