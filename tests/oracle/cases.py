"""A pod and an overlay for it, aimed at one field of the pod schema after another."""

import random
from typing import NamedTuple

from podoverlay.schema.node import bundled_schema
from tests.oracle.values import BY_KIND, EITHER, KEY, MAP_KEYS, SCALARS, USUAL

ROOT = bundled_schema().template
CONTAINER_LISTS = ("containers", "initContainers")


def _leaves(node):
    if node.element:
        yield from _leaves(node.element)
    elif node.kind == "object":
        yield from ((key, *rest) for key, child in node.fields.items() for rest in _leaves(child))
    else:
        yield ()


LEAVES = list(_leaves(ROOT))
_BY_TOP_FIELD = {}
for _leaf in LEAVES:
    _BY_TOP_FIELD.setdefault(_leaf[: 3 if _leaf[1] in CONTAINER_LISTS else 2], []).append(_leaf)


class Case(NamedTuple):
    # Candidates, of which the first valid one is used.
    pods: list
    spec: dict


def plain_pod():
    volumes = [{"name": name, "emptyDir": {}} for name in ("a", "b")]
    main = {"name": "main", "image": "app:1"}
    return {"spec": {"restartPolicy": "Never", "containers": [main], "volumes": volumes}}


def laid_over(pod, fragment):
    """A simple merge that owes nothing to the one under test."""
    if isinstance(pod, dict) and isinstance(fragment, dict):
        return pod | {key: _field_over(key, pod.get(key), value) for key, value in fragment.items()}
    return fragment


def _field_over(key, own, given):
    if key not in ("volumes", *CONTAINER_LISTS) or not own:
        return laid_over(own, given)
    left = {entry.get("name"): entry for entry in own}
    pairs = [(left.pop(entry.get("name"), None), entry) for entry in given]
    return [new if key == "volumes" else laid_over(old, new) for old, new in pairs] + [
        *left.values()
    ]


def make_case(seed, number):
    dice = random.Random(f"{seed}/{number}")
    # A step with no factor in common with the count, so that a short run is spread out too.
    leaf = LEAVES[number * 257 % len(LEAVES)]
    pods = []
    for extras in (3, 2, 1, 1, 0):
        near = [leaf, _neighbour(dice, leaf)][: dice.randint(0, 2)] if extras else []
        pod = plain_pod()
        for path in (*near, *(_any_leaf(dice) for _ in range(extras))):
            pod = laid_over(pod, _Writer(dice, misses=False).fragment(path))
        pods.append(pod)

    fragment = _Writer(dice, misses=dice.random() < 0.6).fragment(leaf)
    if dice.random() < 0.3:
        fragment = laid_over(_Writer(dice, misses=False).fragment(_any_leaf(dice)), fragment)
    spec = {"mode": dice.choice(["Override", "Override", "Default"]), "template": fragment}
    containers = fragment.get("spec", {}).get("containers", [{}])
    if len(containers) == 1 and containers[0].get("name") == "main" and dice.random() < 0.8:
        part = dice.choice(["mainContainer", "allContainers"])
        spec[part] = {k: v for k, v in fragment["spec"].pop("containers")[0].items() if k != "name"}
    if spec["mode"] == "Override" and dice.random() < 0.2:
        spec["remove"] = [_removal(dice, pods[0])]
    return Case(pods, spec)


def _any_leaf(dice):
    """By its top field first, or most would be volumes."""
    return dice.choice(dice.choice(list(_BY_TOP_FIELD.values())))


def _neighbour(dice, leaf):
    depth = dice.randint(min(2, len(leaf) - 1), len(leaf) - 1)
    return dice.choice([other for other in LEAVES if other[:depth] == leaf[:depth]])


def _removal(dice, pod):
    main = next(c for c in pod["spec"]["containers"] if c["name"] == "main")
    path, value = dice.choice([("spec", pod["spec"]), ("mainContainer", main)])
    keys = [key for key in value if key not in ("containers", "name")]
    while True:
        key = dice.choice(keys)
        path, value = f"{path}.{key}", value[key]
        keys = [key for key in value if key.isalpha()] if isinstance(value, dict) else []
        if not keys or dice.random() < 0.3:
            return path


class _Writer:
    """Writes the objects on the way to one leaf, with what they need and a little more."""

    def __init__(self, dice, misses):
        self._dice, self._misses = dice, misses

    def fragment(self, leaf):
        return self._value(ROOT, ("", ""), leaf)

    def _value(self, node, place, rest):
        """`rest` is None off the way to the leaf."""
        dice = self._dice
        miss = self._misses and rest == ()
        if node.kind == "object":
            return self._object(node, place, rest)
        if node.kind == "list":
            sizes = [1, 1, 1, 2] if not miss else [1, 1, 1, 1, 2, 4, 33, 0]
            size = 1 if node.item.type_name == "Container" else dice.choice(sizes)
            ways = [rest, *[None] * size][:size]
            return [self._value(node.item, place, way) for way in ways]
        if node.kind == "map":
            odd_key = miss and dice.random() < 0.6
            key = dice.choice(_pool(MAP_KEYS, place, KEY)[odd_key])
            return {
                key: self._value(
                    node.item, place, None if odd_key and dice.random() < 0.5 else rest
                )
            }
        likely = (node.enum, [*node.enum, node.enum[0].lower(), ""]) if node.enum else None
        pool = BY_KIND.get(node.kind)
        if likely and ".".join(place) not in SCALARS:
            return dice.choice(likely[miss])
        return dice.choice(_pool(SCALARS, place, pool)[miss])

    def _object(self, node, place, rest):
        dice, name = self._dice, node.type_name
        on_the_way = rest[0] if rest else None
        keys = (
            [] if name in ("PodSpec", "PodTemplateSpec") else [*node.required, *USUAL.get(name, ())]
        )
        choice = sorted(EITHER.get(name) or node.choice)
        if choice and on_the_way not in choice and not node.tagged:
            keys.append(dice.choice(choice))
        if rest and name not in ("PodSpec", "PodTemplateSpec", "Container"):
            others = [key for key in node.fields if key not in choice or dice.random() < 0.05]
            keys += [key for key in others if dice.random() < 0.15]
        if self._misses and keys and dice.random() < 0.08:
            keys.remove(dice.choice(keys))
        value = {
            key: self._value(node.fields[key], (name, key), rest[1:] if key == on_the_way else None)
            for key in dict.fromkeys([*keys, *filter(None, [on_the_way])])
        }
        if name == "Container" and on_the_way != "name":
            value["name"] = (
                "init" if place[1] == "initContainers" else dice.choice(["main"] * 4 + ["side"])
            )
            if place[1] == "initContainers" and dice.random() < 0.6:
                value.setdefault("restartPolicy", "Always")
        return value


def _pool(pools, place, otherwise):
    return pools.get(".".join(place)) or pools.get(place[1]) or otherwise
