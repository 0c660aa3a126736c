"""Evaluates expressions in a process with a cap on its memory, since a fault here is a crash.

`python -m tests.support.random_expressions SEED COUNT` tries that many random ones. With no arguments,
it reads a JSON list of them. Each line of output is about one expression.
"""

import json
import random
import resource
import sys
import time

from podoverlay.expressions.outcomes import BadExpression
from podoverlay.expressions.program import Program
from podoverlay.expressions.reads import only_what_is_read
from podoverlay.sizes import exact_json

HEADROOM = 64 * 2**20
INPUTS = {
    "variables": {
        "word": "\u2003\x1caÉ,b,\u0085",
        "page": "a" * 1000,
        "book": "ab," * 20_000,
        "few": ["a", "", "é" * 50],
        "many": [f"n{n}" for n in range(300)],
        "map": {f"k{n}": {"a": [n] * n} for n in range(20)},
    }
}
# S is a string, L a list, M a map, N a number, B a boolean, A any of them, and V a new name.
FORMS = {
    "S": [
        *("S + S", "S.replace(S, S)", "S.replace(S, S, N)", "L.join(S)", "L.join()", "S.trim()"),
        *("S.substring(N)", "S.substring(N, N)", "S.charAt(N)", "S.reverse()", "strings.quote(S)"),
        *("'%s%s'.format([A, A])", "'%.900f%x'.format([1e300, S])", "S.format(L)", "string(A)"),
        *(
            "S.upperAscii()",
            "S.lowerAscii()",
            "L.join(',')",
            "S.replace('', 'é')",
            "image(S).path",
            "B ? S : S",
            "L[N]",
            "L[?N].orValue(S)",
        ),
        *("optional.of(S).optMap(V, S).value()", "string(bytes(S))", "L.first().orValue(S)"),
    ],
    "L": [
        *("L + L", "[A, A, A]", "L.map(V, A)", "L.map(V, S)", "L.map(V, L)", "L.filter(V, B)"),
        *("M.map(V, A)", "L.map(V, B, A)", "S.split(S)", "S.split(S, N)", "B ? L : L", "[?L[?N]]"),
        *("[dyn(optional.of(A))]", "dyn(L).reverse()", "S.split(',')", "S.split('')"),
    ],
    "M": [
        *("{S: A}", "{'a': A, 'b': A}", "image(S)", "M[S]", "{'a': dyn(optional.none())}"),
        *("M.without(L)", "M.without([S])"),
    ],
    "N": [
        *("size(A)", "S.indexOf(S)", "S.lastIndexOf(S, N)", "S.indexOf(S, N)", "N * N", "N / N"),
        *(
            "M.limit(S)",
            "M.requestMillis(S)",
            "math.greatest(L)",
            "math.bitShiftLeft(N, N)",
            "int(A)",
        ),
    ],
    "B": [
        *("A == A", "A in L", "S in M", "L.all(V, B)", "L.exists_one(V, B)", "M.exists(V, B)"),
        *("S.contains(S)", "S.matches(S)", "S.matches('(a|é){1,9}b')", "B || B", "S < S"),
    ],
}
LEAVES = {
    "S": ["''", "'a'", "','", "'é'", "variables.word", "variables.page", "variables.book"],
    "L": ["[]", "variables.few", "variables.few", "variables.many"],
    "M": ["{}", "variables.map"],
    "N": ["0", "1", "2", "-1", "9223372036854775807"],
    "B": ["true", "false"],
}


def expression(draw, kind, depth, names=()):
    # Now and then a function gets the wrong kind of value, as it may have an overload for that.
    if kind == "A" or draw.random() < 0.03:
        kind = draw.choice("SSLLMNB")
    if not depth or draw.random() < 0.15:
        return draw.choice(names if names and draw.random() < 0.5 else LEAVES[kind])
    form, text = draw.choice(FORMS[kind]), ""
    for before, letter, after in zip(f" {form}", form, f"{form[1:]} ", strict=False):
        if letter not in "SLMNBAV" or before.isalpha() or after.isalpha():
            text += letter
        elif letter == "V":
            names = (*names, f"v{depth}")
            text += names[-1]
        else:
            text += f"({expression(draw, letter, depth - 1, names)})"
    return text


def outcome_of(text):
    try:
        program = Program(text)
    except BadExpression as error:
        return {"failure": str(error)}
    inputs, started = only_what_is_read(INPUTS, program.read_tree), time.thread_time()
    outcome = program.evaluate(inputs, exact_json(inputs), lambda: None)
    found = {"steps": outcome.steps, "failure": outcome.failure, "seconds": time.thread_time() - started}  # fmt: skip
    if not outcome.failure:
        found["fits"] = fits(outcome.value, program.bounds(inputs, lambda: None)[0])
    return found


def fits(value, size):
    if value is None:  # from an optional that holds nothing
        return True
    if size.values is not None:
        return value in size.values
    items = [*value, *value.values()] if type(value) is dict else value if type(value) is list else []  # fmt: skip
    if type(value) is dict and size.is_no_map:
        return False
    if len(value if items else ()) > size.entries or len(exact_json(value)) > 6 * size.weight:
        return False
    inner = size.item()
    return all(fits(item, inner) for item in items[:20])


def main():
    if sys.argv[1:]:
        draw = random.Random(sys.argv[1])
        texts = [expression(draw, "A", draw.randint(1, 5)) for _ in range(int(sys.argv[2]))]
    else:
        texts = json.load(sys.stdin)
    outcome_of("1")
    if sys.platform == "linux":
        with open("/proc/self/statm") as file:
            cap = int(file.read().split()[0]) * resource.getpagesize() + HEADROOM
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    for text in texts:
        print(text, file=sys.stderr, flush=True)
        print(json.dumps({"text": text} | outcome_of(text)))


if __name__ == "__main__":
    main()
