"""Timing a whole process, as the speed benchmarks do."""

import math
import os
import resource
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass

SPFUSION = sys.executable, "-m", "spfusion"


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    gigabytes: float
    output: str


def measure(*command, **environment):
    """Run a command and give its wall and CPU seconds, its peak memory and what it printed."""
    started = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    wall = time.perf_counter() - started
    if status:
        raise SystemExit(f"failed: {command}\n{output}")
    # A child inherits its parent's peak, so one that stays below that is unknown.
    inherited = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gigabytes = usage.ru_maxrss * 1024 / 1e9 if usage.ru_maxrss > inherited else math.nan
    return Cost(wall, usage.ru_utime + usage.ru_stime, gigabytes, output)


def by_command(captures, catalog, *options, **environment):
    return measure(*SPFUSION, "run", captures, "--catalog", catalog, *options, **environment)


def afresh(run, captures, catalog, **environment):
    """Measure a run into an empty catalog, so that nothing is up to date."""
    shutil.rmtree(catalog, ignore_errors=True)
    return run(captures, catalog, **environment)


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()
