"""What a Prefect deployment adds to a batch: ``python -m benchmarks.deployment [CAPTURES]``."""

import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.interfaces import deployment
from benchmarks.measure import SPFUSION, afresh, by_command, measure, print_table

ROUNDS = 3


def main(folder, count):
    captures, catalog = folder / "captures", folder / "catalog"
    measure(*SPFUSION, "simulate", captures, "--size", "2448x2048", "--count", count)
    by_command(captures / "scene-0", catalog)

    rounds = []
    for _ in range(ROUNDS):
        plain = afresh(by_command, captures, catalog).wall
        with deployment(folder) as served:
            rounds.append([plain, afresh(served, captures, catalog).wall])
    rows = [*enumerate(rounds, 1), ("Median", map(statistics.median, zip(*rounds, strict=True)))]
    print_table(
        [f"{count} full-size captures", "`spfusion run`, s", "Deployment, s", "Added"],
        [[name, f"{a:.1f}", f"{b:.1f}", f"{b / a - 1:.0%}"] for name, (a, b) in rows],
    )


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary), int(sys.argv[1]) if sys.argv[1:] else 8)
