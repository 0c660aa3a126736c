"""Tells the API server's second call for one update from its first.

A later webhook's change has us called again, with our own answer. That can look just like an apply
whose manifest adopts every value of ours, and it may reach another replica. So the first answer
carries a mark that the API server never stores.
"""

from podoverlay.engine import apply_entry
from podoverlay.names import ANSWERED_AT
from podoverlay.tree import Json, Location, annotations_of, dig, labels_of, with_values
from podoverlay.webhook.review import Review


def without_mark(review: Review) -> Json:
    """Returns the request's object, which is the very same one unless this is a second call."""
    obj, generation = review.obj, dig(review.old, "metadata", "generation")
    if isinstance(generation, int) and dig(obj, "metadata", "generation") == generation + 1:
        return with_values(obj, [(("metadata", "generation"), generation)])
    entry, stored = (apply_entry(it, str(review.field_manager)) for it in (obj, review.old))
    if entry and stored and entry.get("time") == ANSWERED_AT != stored.get("time"):
        return with_values(obj, [(_time_of(entry, obj), stored.get("time"))])
    return obj


def marking(admitted: Json, review: Review) -> list[Json]:
    """Returns the JSON Patch that marks our answer to an author's update.

    The API server always sets `generation` itself, but would then store an object that is otherwise
    unchanged. For just such an object, it puts the times in `managedFields` back.
    """
    old, generation = review.old, dig(review.old, "metadata", "generation")
    entry, stored = (apply_entry(it, str(review.field_manager)) for it in (admitted, old))
    location = _time_of(entry, admitted) if entry and stored and "time" in stored else ()
    if stored and location and with_values(admitted, [(location, stored["time"])]) == old:
        return [{"op": "add", "path": "/".join(map(str, ("", *location))), "value": ANSWERED_AT}]
    if not isinstance(generation, int) or (not entry and _content(admitted) == _content(old)):
        return []
    return [{"op": "add", "path": "/metadata/generation", "value": generation + 1}]


def _time_of(entry: Json, obj: Json) -> Location:
    return "metadata", "managedFields", obj["metadata"]["managedFields"].index(entry), "time"


def _content(obj: Json) -> object:
    return obj.get("spec"), labels_of(obj), annotations_of(obj)
