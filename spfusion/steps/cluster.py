"""Running steps on a Dask cluster whose workers share the files.

A step is itself a task. It hands its strips back to the scheduler from the worker that it runs
on, so the client sends a job and receives a path, and sees no pixel.
"""

import errno
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import dask
from dask.typing import Key
from dask.utils import key_split
from distributed import Client, Future, KilledWorker, Worker, WorkerPlugin, wait, worker_client

from spfusion.errors import SpfusionError
from spfusion.science.cpi import NETWORK_TASKS, check_device
from spfusion.settings.network import NetworkSettings
from spfusion.steps.job import Job
from spfusion.steps.workers import Step, Workers, limit_threads

_CONNECT_SECONDS = 5
#: How long a cluster may be without the workers that a run needs.
_PATIENCE_SECONDS = 60
_MOST_SIDE_BY_SIDE = 64


@contextmanager
def open_cluster(address: str, network: NetworkSettings, places: list[Path]) -> Iterator[Workers]:
    """Give the workers of a scheduler, once they are known to be fit for the run."""
    with _connect(address) as client:
        if network.device not in ("auto", "cpu") and not _workers(client, gpu=True):
            raise SpfusionError(
                f"network.device is {network.device}, but no worker of {address} advertises a GPU; "
                "start one with `dask worker --resources GPU=1`"
            )
        _await_workers(client, gpu=False)
        client.register_plugin(_OneThreadPerTask())
        workers, gpus = _workers(client, gpu=False), _workers(client, gpu=True)
        for worker, absent in client.run(_absent, places, on_error="ignore").items():
            if absent:
                raise SpfusionError(f"{absent[0]}: the worker {worker} has no such path; mount it")
        checks = [client.submit(check_device, network, workers=gpu, pure=False) for gpu in gpus]
        for check in checks:
            _result(client, check, gpu=True)
        # One more than there are threads, since a step that waits for its strips holds none.
        threads = sum(worker["nthreads"] for worker in workers.values())
        yield Workers(partial(_perform, client, bool(gpus)), min(threads + 1, _MOST_SIDE_BY_SIDE))


def _connect(address: str) -> Client:
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        cause = "no Dask scheduler answers" if isinstance(error, OSError) else error
        raise SpfusionError(f"scheduler {address}: {cause}") from None


def _absent(places: list[Path]) -> list[Path]:
    return [place for place in places if not place.exists()]


def _workers(client: Client, gpu: bool) -> dict[str, Any]:
    """Describe the workers by address: all of them, or those that advertise a GPU."""
    workers = client.sync(client.scheduler.identity, n_workers=-1)["workers"]
    return {at: w for at, w in workers.items() if not gpu or w["resources"].get("GPU", 0) >= 1}


def _await_workers(client: Client, gpu: bool) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not _workers(client, gpu):
        if time.monotonic() > deadline:
            kind = "worker with a GPU" if gpu else "worker"
            raise OSError(errno.EHOSTDOWN, f"the scheduler has no {kind}", client.scheduler.address)
        time.sleep(0.5)


def _perform(client: Client, gpu: bool, step: Step, job: Job) -> Path:
    key = f"{step.__name__}-{job.work.name}"
    return _result(client, client.submit(partial(_on_worker, step, job, gpu), key=key), gpu)


def _result(client: Client, future: Future, gpu: bool) -> Any:
    """Wait for a task for as long as there are workers that could finish it."""
    address = client.scheduler.address
    try:
        while not future.done():
            _await_workers(client, gpu)
            with suppress(TimeoutError):
                wait(future, timeout=1)
        return future.result()
    except KilledWorker as error:
        raise OSError(errno.EAGAIN, "it kept killing workers; are they short of memory?") from error
    except CancelledError as error:
        raise OSError(errno.EHOSTDOWN, "the scheduler dropped the work", address) from error
    finally:
        future.release()


def _on_worker(step: Step, job: Job, gpu: bool) -> Path:
    # When this worker dies, Dask starts the step again elsewhere, while strips of the first try
    # may still be writing. So that is refused, and the capture is retried in a new work folder.
    try:
        (job.work / f"{step.__name__}.started").touch(exist_ok=False)
    except FileExistsError:
        raise OSError(errno.EAGAIN, f"a worker died during {step.__name__}") from None
    with worker_client(), dask.annotate(resources=_needs) if gpu else nullcontext():
        path = step(job)
    # A worker that died while it wrote a chunk leaves Zarr's draft of it.
    for draft in job.staged.rglob("*.partial"):
        draft.unlink()
    return path


def _needs(key: Key) -> dict[str, int]:
    return {"GPU": 1} if key_split(key).startswith(NETWORK_TASKS) else {}


class _OneThreadPerTask(WorkerPlugin):
    """Reaches every worker, those that join later too."""

    name = "spfusion"
    idempotent = True

    def setup(self, worker: Worker) -> None:
        limit_threads()
        # A network task that was fused with its neighbours would lose its name, and so its place.
        dask.config.set({"optimization.fuse.active": False})
