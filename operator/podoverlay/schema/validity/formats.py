"""The formats of names, keys, paths and numbers."""

import ipaddress
import re
from collections.abc import Callable, Iterable
from typing import Any

from podoverlay.schema.validity.checks import Check, Fault, Text, between, each_key, each_value

_LABEL = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
_DOMAIN = rf"{_LABEL}(?:\.{_LABEL})*"
_WORD = r"[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?"
_ENDS = "with a letter or digit at each end"
_WORD_RULE = f"at most 63 letters, digits, '-', '_' and '.', {_ENDS}"


def matching(pattern: str, longest: int = 1024) -> Callable[[str], object]:
    fullmatch = re.compile(pattern, re.ASCII).fullmatch
    return lambda text: len(text) <= longest and fullmatch(text)


is_domain = matching(_DOMAIN, 253)
_is_word = matching(_WORD)


def is_qualified(key: str) -> object:
    domain, slash, name = key.rpartition("/")
    return _is_word(name) and (not slash or is_domain(domain))


def _is_ip(text: str) -> bool:
    try:
        # Kubernetes still takes IPv4 addresses with leading zeros.
        ipaddress.ip_address(re.sub(r"(?<![\w])0+(?=\d+(\.|$))", "", text) if "." in text else text)
    except ValueError:
        return False
    return "%" not in text


def _stays_inside(path: str) -> bool:
    return ".." not in path.split("/")


def _descends(path: str) -> bool:
    return not path.startswith("/") and _stays_inside(path)


NOT_EMPTY = Text(bool, "is empty; give it a value, or leave it out").strict
SHORT_NAME = Text(
    matching(_LABEL, 63),
    f"not a valid name; use at most 63 lower-case letters, digits and '-', {_ENDS}",
)
LONG_NAME = Text(
    is_domain, f"not a valid name; use at most 253 lower-case letters, digits, '-' and '.', {_ENDS}"
)
KEY = Text(is_qualified, f"not a valid key; use an optional domain and '/', then {_WORD_RULE}")
ANNOTATION_KEY = Text(lambda key: is_qualified(key.lower()), KEY.message).strict
LABEL_VALUE = Text(_is_word, f"not a valid label value; use {_WORD_RULE}")
LABELS: list[Check] = [each_key(KEY.strict), each_value(LABEL_VALUE)]
IP = Text(_is_ip, "not an IP address; write one such as 192.0.2.1")

NO_BACKSTEPS = Text(_stays_inside, "has a '..' step; write the path without it")
RELATIVE_PATH = Text(_descends, "must stay inside its folder; use a relative path with no '..'")
FILE_IN_VOLUME = Text(
    lambda path: _descends(path) and not path.startswith(".."), RELATIVE_PATH.message
)
FILE_MODE = between(0, 0o777, ", which is 0777 in octal")
USER_ID = between(0, 2**31 - 1)

PORT_NUMBER = between(1, 65535)
PORT_NAME = Text(
    matching(r"(?=.*[a-z])[a-z0-9]+(?:-[a-z0-9]+)*", 15),
    "not a valid port name; use at most 15 lower-case letters, digits and single inner '-', "
    "with at least one letter",
)


def port_number_or_name(port: Any) -> Iterable[Fault]:
    if isinstance(port, str) and port.isdigit():
        return [Fault((), "a port in quotes is read as a name; write the number without quotes")]
    return (*PORT_NUMBER(port), *PORT_NAME(port))
