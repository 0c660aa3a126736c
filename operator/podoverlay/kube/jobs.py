"""Makes a batch Job anew, as its template can't change."""

import asyncio
import tempfile

import orjson

from podoverlay.errors import UserError
from podoverlay.kinds.batch import as_new
from podoverlay.kinds.workload import Workload
from podoverlay.kube.client import Client
from podoverlay.kube.errors import ApiError, Conflict
from podoverlay.tree import ABSENT, with_values

_TRIES, _PAUSE_SECONDS = 10, 1


async def try_out_a_copy(client: Client, job: Workload) -> Workload:
    """The Job as it would be admitted if it were created now."""
    names = [(("metadata", "name"), ABSENT), (("metadata", "generateName"), f"{job.name}-")]
    path = job.kind.resource.path(job.metadata["namespace"])
    copy = await client.create(path, with_values(as_new(job).obj, names), dryRun="All")
    return as_new(job.with_obj(copy))


async def make_anew(client: Client, job: Workload) -> None:
    """Raises Conflict or NotFound, and leaves it alone, if it has changed since it was read.
    KubeRay never makes a submitter twice, so it is deleted only if a dry run of the copy passes."""
    resource, namespace, copy = job.kind.resource, job.metadata["namespace"], as_new(job).obj
    await try_out_a_copy(client, job)
    path, as_read = resource.path(namespace, job.name), ("uid", "resourceVersion")
    # Without this policy a Job's pods would stay.
    await client.delete(
        path, {key: job.metadata[key] for key in as_read}, propagationPolicy="Background"
    )
    cause = "the command was interrupted"
    try:
        for _ in range(_TRIES):
            try:
                await client.create(resource.path(namespace), copy)
                return
            except ApiError as error:
                cause = str(error)
                if isinstance(error, Conflict) and await _has_a_successor(client, job):
                    return
            await asyncio.sleep(_PAUSE_SECONDS)
    except (ApiError, asyncio.CancelledError):
        pass  # the copy is saved below
    with tempfile.NamedTemporaryFile(prefix=f"{job.name}-", suffix=".json", delete=False) as saved:
        saved.write(orjson.dumps(copy))
    raise UserError(
        f"the Job {job.name} is deleted, and could not be created again: {cause}; "
        f"run `kubectl create -f {saved.name}`"
    )


async def _has_a_successor(client: Client, job: Workload) -> bool:
    """KubeRay does make a clean-up Job again, and may be quicker than we are."""
    found = await client.find(job.kind.resource.path(job.metadata["namespace"], job.name))
    return bool(found and found["metadata"]["uid"] != job.metadata["uid"])
