"""What a Prefect deployment adds to a batch: ``deployment.py [CAPTURES]``, by default 8.

The deployment is timed from the request for a run until the server knows that it is complete.
It shares the cores with the server that ``spfusion serve`` starts.
"""

import os
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from benchmarks.measure import SPFUSION, measure, print_table


def time_deployment(folder):
    """Give the seconds of a run, and those that passed before its flow began."""
    definition = folder / "bench.yaml"
    definition.write_text("{captures: captures, catalog: served, settle: 0}")
    environment = {key: value for key, value in os.environ.items() if "PREFECT" not in key}
    environment["PREFECT_HOME"] = str(folder / "prefect")
    command = [*SPFUSION, "serve", definition]
    with (folder / "serve.log").open("w") as log:
        serve = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        while not (url := re.search(r"URL=(\S+)\n", (folder / "serve.log").read_text())):
            if serve.poll() is not None:
                raise SystemExit((folder / "serve.log").read_text())
            time.sleep(0.5)
        with httpx.Client(base_url=url[1], timeout=60, trust_env=False) as api:
            return follow_a_run(api)
    finally:
        serve.terminate()
        serve.wait()


def follow_a_run(api):
    while (found := api.get("deployments/name/process-captures/bench").json())["status"] != "READY":
        time.sleep(0.5)
    started, before_flow = time.perf_counter(), 0
    run = api.post(f"deployments/{found['id']}/create_flow_run", json={}).json()
    while run["state_type"] in ("SCHEDULED", "PENDING", "RUNNING"):
        if run["state_type"] != "RUNNING":
            before_flow = time.perf_counter() - started
        time.sleep(0.25)
        if (reply := api.get(f"flow_runs/{run['id']}")).is_success:
            run = reply.json()
    if run["state_type"] != "COMPLETED":
        raise SystemExit(run["state"]["message"])
    return time.perf_counter() - started, before_flow


def main(folder, count):
    captures = folder / "captures"
    measure(*SPFUSION, "simulate", captures, "--size", "2448x2048", "--count", count)
    measure(*SPFUSION, "run", captures / "scene-0", "--catalog", folder / "warm")
    plain = measure(*SPFUSION, "run", captures, "--catalog", folder / "plain").wall
    served, before_flow = time_deployment(folder)
    rows = {
        "`spfusion run`": plain,
        "A run of the deployment": served,
        "of which before the flow begins": before_flow,
    }
    print_table(
        [f"{count} full-size captures", "Seconds", "Time over `spfusion run`'s"],
        [[name, f"{seconds:.1f}", f"{seconds / plain:.2f}"] for name, seconds in rows.items()],
    )


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary), int(sys.argv[1]) if sys.argv[1:] else 8)
