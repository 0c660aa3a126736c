"""Finds and reads the objects in files, folders and standard input."""

import codecs
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from podoverlay.errors import InvalidObject, Problem, UserError, type_of
from podoverlay.files.json_reader import lines_in, read_json
from podoverlay.files.yaml_reader import Lines, SyntaxProblem, read_yaml
from podoverlay.tree import Json, Location, dig

Found = TypeVar("Found")

_SUFFIXES = (".yaml", ".yml", ".json")
_MARKS = {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


@dataclass(frozen=True)
class Manifest:
    """An object from a file, with the lines that its fields are on."""

    obj: Json
    # A file's name, or empty for an object from the cluster.
    source: str = ""
    lines: Callable[[], Lines] | None = None
    # Where in its document the object is, if that is a List.
    within: Location = ()

    @property
    def title(self) -> str:
        name = dig(self.obj, "metadata", "name") or dig(self.obj, "metadata", "generateName")
        return f"{self.obj.get('kind')}/{name}" if name else str(self.obj.get("kind"))

    def describe(self, problem: Problem) -> str:
        line = f":{self.lines().of((*self.within, *problem.location))}" if self.lines else ""
        return f"{self.source}{line}: {self.title}: {problem}".removeprefix(": ")


class Document(NamedTuple):
    """Any one value in a file."""

    value: Any
    source: str
    lines: Callable[[], Lines]
    # Its file was found in a folder, and not named.
    is_in_a_folder: bool

    def line_of(self, location: Location) -> int:
        return self.lines().of(location)

    def describe(self, problem: Problem) -> str:
        return f"{self.source}:{self.line_of(problem.location)}: {problem}"


class BadInput(UserError):
    """Every problem that a command found in its input."""

    def __init__(self, messages: Iterable[str]) -> None:
        self._messages = list(messages)
        super().__init__("\n".join(self._messages))

    @property
    def messages(self) -> list[str]:
        return self._messages


def read_manifests(
    paths: Iterable[str], recursive: bool = False
) -> tuple[list[Manifest], list[str]]:
    """Returns the objects that could be read, and a message for each place that could not."""
    return _read(paths, recursive, parse_manifests)


def read_documents(paths: Iterable[str], recursive: bool) -> tuple[list[Document], list[str]]:
    """The same, for files that need hold no Kubernetes objects."""
    return _read(paths, recursive, _parse_documents)


def _read(
    paths: Iterable[str], recursive: bool, parse: Callable[[bytes, str, bool], Iterable[Found]]
) -> tuple[list[Found], list[str]]:
    found: list[Found] = []
    errors: list[str] = []
    for name in paths:
        try:
            in_folder = name != "-" and Path(name).is_dir()
            files = _files_in(Path(name), recursive) if in_folder else [name]
        except OSError as error:
            errors.append(f"{name}: {error.strerror}")
            continue
        if not files:
            errors.append(f"{name}: holds no .yaml, .yml or .json file; -R also reads subfolders")
        for file in files:
            source = "<stdin>" if file == "-" else file
            try:
                data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
                found += list(parse(data, source, in_folder))
            except OSError as error:
                errors.append(f"{source}: {error.strerror}")
            except UserError as error:
                errors.append(str(error))
    return found, errors


def _files_in(folder: Path, recursive: bool) -> list[str]:
    files = folder.rglob("*") if recursive else folder.iterdir()
    return [
        str(file)
        for file in sorted(files)
        if file.suffix in _SUFFIXES
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
    ]


def parse_manifests(data: bytes, source: str, skip_others: bool = False) -> list[Manifest]:
    """Returns the objects in a file. `skip_others` passes over documents that are no Kubernetes
    objects, such as Helm values."""
    manifests = []
    for value, _, lines, _ in _parse_documents(data, source, skip_others):
        if not (skip_others and _is_other(value)):
            try:
                manifests += objects_in(value, source, lines)
            except InvalidObject as error:
                problem = error.problems[0]
                raise UserError(
                    f"{source}:{lines().of(problem.location)}: {problem.message}"
                ) from None
    return manifests


def _parse_documents(data: bytes, source: str, is_in_a_folder: bool) -> Iterator[Document]:
    try:
        for value, lines in _documents(_decode(data)):
            if value is not None:
                yield Document(value, source, lines, is_in_a_folder)
    except SyntaxProblem as error:
        raise UserError(f"{source}:{error.line}: {error.message}") from error


def _decode(data: bytes) -> str:
    encoding = _MARKS.get(data[:2], "utf-8-sig")
    if b"\0" in data[:2] and encoding != "utf-16":
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SyntaxProblem(line, "not UTF-8 or UTF-16 text") from error
    # Files joined with `cat` can have a mark in the middle.
    return text.replace("\r\n", "\n").replace("\n\ufeff", "\n")


def _documents(text: str) -> Iterator[tuple[Any, Callable[[], Lines]]]:
    if text.lstrip().startswith("{") and (values := read_json(text)) is not None:
        for value, line, own_text in values:
            yield value, cache(partial(lines_in, own_text, line))
    else:
        for value, lines in read_yaml(text):
            yield value, partial(lines.at, ())


def _is_other(value: Any) -> bool:
    if not isinstance(value, dict):
        return True
    # A slip in its case must not hide an object.
    version = next((it for key, it in value.items() if key.lower() == "apiversion"), None)
    return version is None or str(version).startswith("kustomize.config.")


def objects_in(
    value: Any, source: str = "", lines: Callable[[], Lines] | None = None, within: Location = ()
) -> list[Manifest]:
    """Returns one document's object, or those of its List. Raises InvalidObject."""
    if not isinstance(value, dict):
        raise InvalidObject([Problem(within, f"expected an object, got {type_of(value)}")])
    for key in ("apiVersion", "kind"):
        if not value.get(key) or not isinstance(value[key], str):
            raise InvalidObject(
                [Problem(within, f"this is not a Kubernetes object: it has no {key}")]
            )
    is_list = value["kind"].endswith("List") and value["kind"] != "ResourceList"
    if not is_list or not isinstance(value.get("items", 0), list | None):
        return [Manifest(value, source, lines, within)]
    # The API's own lists leave the kind out of their items.
    implied = {"apiVersion": value["apiVersion"], "kind": value["kind"].removesuffix("List")}
    return [
        manifest
        for index, item in enumerate(value["items"] or ())
        for manifest in objects_in(
            implied | item if isinstance(item, dict) and "kind" not in item else item,
            source,
            lines,
            (*within, "items", index),
        )
    ]
