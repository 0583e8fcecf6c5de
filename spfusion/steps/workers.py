"""Where steps run."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import dask
from dask.system import CPU_COUNT
from threadpoolctl import threadpool_limits

from spfusion.science.cpi import check_device
from spfusion.settings.definition import Definition
from spfusion.steps.job import Job

Step = Callable[[Job], Path]


@dataclass(frozen=True)
class Workers:
    """How to perform a step, and how many captures to keep going at once."""

    perform: Callable[[Step, Job], Path]
    side_by_side: int


@contextmanager
def open_workers(definition: Definition) -> Iterator[Workers]:
    """Give this machine's threads."""
    check_device(definition.settings.network)
    cv2.setNumThreads(1)
    with (
        ThreadPoolExecutor(CPU_COUNT) as pool,
        dask.config.set(scheduler="threads", pool=pool),
        threadpool_limits(1),
    ):
        # A second capture fills the cores while the first plans or waits for the disk.
        yield Workers(lambda step, job: step(job), side_by_side=2)
