"""spfusion beside the baseline, on captures of eight 2448x2048 frames, in one run."""

import argparse
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import SPFUSION, afresh, by_command, measure, print_table

BATCH = 8


def main(folder, seed):
    captures, catalog = folder / "captures", folder / "catalog"
    measure(
        *SPFUSION, "simulate", captures, "--size", "2448x2048", "--seed", seed, "--count", BATCH
    )
    one = captures / f"scene-{seed}"

    def run(path):
        return afresh(by_command, path, catalog, NUMBA_CACHE_DIR=folder / "numba")

    cold = run(one)
    single = sorted((run(one) for _ in range(3)), key=lambda cost: cost.wall)[1]
    steps = json.loads((catalog / one.name / "item.json").read_text())["properties"]
    batch = run(captures)
    baseline = measure(
        sys.executable, Path(__file__).with_name("baseline.py"), one, folder / "b.tif"
    )

    rows = [
        ("Baseline", baseline, 1),
        ("One capture, first run ever (compiles kernels)", cold, 1),
        ("One capture, whole process (median of 3)", single, 1),
        (f"Per scene in a batch of {BATCH}", batch, BATCH),
    ]
    print_table(
        ["Run", "Seconds", "Cores busy", "Peak GB", "Speed-up"],
        [
            [
                name,
                f"{cost.wall / scenes:.2f}",
                f"{cost.cpu / cost.wall:.2f}",
                f"{cost.gigabytes:.2f}",
                f"{baseline.wall * scenes / cost.wall:.1f}x",
            ]
            for name, cost, scenes in rows
        ],
    )
    for name, seconds in (
        ("Baseline", json.loads(baseline.output)),
        ("spfusion", steps["spfusion:timings"]),
    ):
        print_table(
            [name, *seconds], [["Seconds", *(f"{value:.2f}" for value in seconds.values())]]
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=7000)
    with TemporaryDirectory() as temporary:
        main(Path(temporary), parser.parse_args().seed)
