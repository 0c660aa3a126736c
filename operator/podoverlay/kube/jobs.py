"""Makes a batch Job anew, as its template can't change."""

import asyncio
import contextlib
import os
import tempfile

import orjson

from podoverlay.errors import UserError
from podoverlay.kinds.batch import as_new
from podoverlay.kinds.workload import Workload
from podoverlay.kube.client import Client
from podoverlay.kube.errors import ApiError, Conflict, Unreachable
from podoverlay.tree import ABSENT, Json, with_values

_TRIES, _PAUSE_SECONDS = 10, 1


async def try_out_a_copy(client: Client, job: Workload) -> Workload:
    """Returns the Job as it would be admitted if it were created now."""
    names = [(("metadata", "name"), ABSENT), (("metadata", "generateName"), f"{job.name}-")]
    path = job.kind.resource.path(job.metadata["namespace"])
    return job.with_obj(
        await client.create(path, with_values(as_new(job).obj, names), dryRun="All")
    )


async def make_anew(client: Client, job: Workload) -> None:
    """Raises Conflict or NotFound, and leaves it alone, if it has changed since it was read.
    KubeRay never makes a submitter twice. So it is deleted only once a dry run of the copy has
    passed, and the copy is in a file until it is created."""
    await try_out_a_copy(client, job)
    copy = as_new(job).obj
    with tempfile.NamedTemporaryFile(prefix=f"{job.name}-", suffix=".json", delete=False) as saved:
        saved.write(orjson.dumps(copy))
    try:
        cause = await _delete_and_create(client, job, copy)
    except asyncio.CancelledError:
        cause = "the command was interrupted"
    except ApiError:
        os.unlink(saved.name)
        raise
    if cause:
        raise UserError(
            f"the Job {job.name} may be deleted, and was not created again: {cause}; "
            f"if it is gone, run `kubectl create -f {saved.name}`"
        )
    os.unlink(saved.name)


async def _delete_and_create(client: Client, job: Workload, copy: Json) -> str:
    """Returns why the copy was not created, if it was not. Raises only if the deletion is
    refused."""
    resource, namespace = job.kind.resource, job.metadata["namespace"]
    as_read, cause = {key: job.metadata[key] for key in ("uid", "resourceVersion")}, ""
    # With no answer it may be gone all the same.
    with contextlib.suppress(Unreachable):
        # Without this policy a Job's pods would stay.
        path = resource.path(namespace, job.name)
        await client.delete(path, as_read, propagationPolicy="Background")
    for _ in range(_TRIES):
        try:
            await client.create(resource.path(namespace), copy)
            return ""
        except ApiError as error:
            cause = str(error)
            with contextlib.suppress(ApiError):
                if isinstance(error, Conflict) and await _has_a_successor(client, job):
                    return ""
        await asyncio.sleep(_PAUSE_SECONDS)
    return cause


async def _has_a_successor(client: Client, job: Workload) -> bool:
    """Returns whether another Job has taken its name. KubeRay does make a clean-up Job again, and
    may be quicker than we are."""
    found = await client.find(job.kind.resource.path(job.metadata["namespace"], job.name))
    return bool(found and found["metadata"]["uid"] != job.metadata["uid"])
