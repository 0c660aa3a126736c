"""CEL's syntax tree. The library hands it over only as a serialised protocol buffer, so this
declares the fields of `cel.expr.ParsedExpr` that we look at. All others pass through unchanged."""

from collections.abc import Iterator
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# One node of the tree.
Expr = Any

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    "string": _Field.TYPE_STRING,
    "bytes": _Field.TYPE_BYTES,
    "bool": _Field.TYPE_BOOL,
    "int": _Field.TYPE_INT64,
}
# By message, each field's number and type. A `*` marks a list.
_MESSAGES: dict[str, dict[str, tuple[int, str]]] = {
    "Packed": {"parsed": (2, "Parsed")},
    "Parsed": {"expr": (2, "Expr"), "source": (3, "Source")},
    "Source": {"positions": (4, "*Position")},
    "Position": {"id": (1, "int"), "offset": (2, "int")},
    "Expr": {
        "id": (2, "int"),
        "constant": (3, "Constant"),
        "ident": (4, "Ident"),
        "select": (5, "Select"),
        "call": (6, "Call"),
        "list": (7, "List"),
        "map": (8, "Map"),
        "loop": (9, "Loop"),
    },
    "Constant": {"text": (6, "string"), "data": (7, "bytes")},
    "Ident": {"name": (1, "string")},
    "Select": {"operand": (1, "Expr"), "field": (2, "string"), "test_only": (3, "bool")},
    "Call": {"target": (1, "Expr"), "function": (2, "string"), "args": (3, "*Expr")},
    "List": {"elements": (1, "*Expr")},
    "Map": {"message_name": (1, "string"), "entries": (2, "*Entry")},
    "Entry": {"key": (3, "Expr"), "value": (4, "Expr")},
    # What macros such as `map` and `exists` are expanded to.
    "Loop": {
        "variable": (1, "string"),
        "range": (2, "Expr"),
        "accumulator": (3, "string"),
        "start": (4, "Expr"),
        "condition": (5, "Expr"),
        "step": (6, "Expr"),
        "result": (7, "Expr"),
    },
}
_NAMESPACES = ("math", "optional", "strings")


def _declared() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="syntax.proto")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for key, (number, kind) in fields.items():
            label = _Field.LABEL_REPEATED if kind.startswith("*") else _Field.LABEL_OPTIONAL
            field = message.field.add(name=key, number=number, label=label)
            if kind in _SCALARS:
                field.type = _SCALARS[kind]
            else:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind.lstrip('*')}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Packed"))


# A whole expression, as the library's `serialize` gives it.
Packed = _declared()


def kind_of(expr: Expr) -> str:
    """Returns the name of the one field of `Expr` that it has beside its id."""
    return expr.ListFields()[-1][0].name


def text_of(expr: Expr) -> str | None:
    """Returns a string literal's text, or None for any other node."""
    return expr.constant.text if expr.constant.HasField("text") else None


def call_of(expr: Expr) -> tuple[str, list[Expr]]:
    """Returns a call's function, such as `split` or `math.ceil`, and its arguments with the
    receiver."""
    call = expr.call
    if not call.HasField("target"):
        return call.function, list(call.args)
    if call.target.ident.name in _NAMESPACES:
        return f"{call.target.ident.name}.{call.function}", list(call.args)
    return call.function, [call.target, *call.args]


def children_of(expr: Expr) -> list[Expr]:
    kind = kind_of(expr)
    if kind == "select":
        return [expr.select.operand]
    if kind == "call":
        return call_of(expr)[1]
    if kind == "list":
        return list(expr.list.elements)
    if kind == "map":
        return [side for entry in expr.map.entries for side in (entry.key, entry.value)]
    if kind == "loop":
        loop = expr.loop
        return [loop.range, loop.start, loop.condition, loop.step, loop.result]
    return []


def nodes_of(expr: Expr) -> Iterator[Expr]:
    """Yields each node, after those inside it."""
    for child in children_of(expr):
        yield from nodes_of(child)
    yield expr


def is_reserved(name: str) -> bool:
    return name in _NAMESPACES
