"""Runs every benchmark beside its peer, and prints each figure against its target.

    uv run --with-requirements scripts/benchmarks/peers.txt scripts/benchmark.py NETWORKS

The exit status is 1 if a target is missed.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

sys.path.insert(0, str(Path(__file__).with_name("benchmarks")))

from timing import Row

PARTS = {
    "road_solver": "Road equilibria",
    "road_learning": "Learning on roads",
    "road_regional": "Regional networks and junctions",
    "adaptation": "Games that change",
    "road_classes": "Vehicle classes",
    "equilibria": "Market equilibria",
    "design": "Game design",
    "rounds": "Rounds",
    "analysis": "Analysis",
    "batches": "Batches",
    "environments": "Environments",
    "cluster": "Ray",
}


def measure_rows(part: str, quick: bool, networks: Path) -> list[Row]:
    return import_module(part).measure_rows(quick, networks)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "networks",
        type=Path,
        help="a directory with Anaheim, SiouxFalls, Winnipeg, Chicago-Sketch and Berlin-Center, "
        "each a directory of TNTP files; the rows of any that is missing are left out",
    )
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--quick", action="store_true", help="skip the largest cases")
    arguments, miss_count = parser.parse_args(), 0
    if not arguments.networks.is_dir():
        parser.error(f"{arguments.networks} is not a directory")
    for part in arguments.only:
        # A process each, so that no part inherits another's threads or memory.
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            rows = process.submit(
                measure_rows, part, arguments.quick, arguments.networks.resolve()
            ).result()
        print(f"\n### {PARTS[part]}\n\n| What | Measured | Target | |\n|---|---|---|---|")
        for description, value, relation, target in rows:
            is_met = value <= target if relation == "<=" else value >= target
            miss_count += not is_met
            sign, outcome = {"<=": "≤", ">=": "≥"}[relation], "met" if is_met else "**missed**"
            print(
                f"| {description} | {_format_number(value)} "
                f"| {sign} {_format_number(target)} | {outcome} |",
                flush=True,
            )
    return min(miss_count, 1)


def _format_number(number: float) -> str:
    return f"{float(f'{number:.3g}'):,.0f}" if number >= 1000 else f"{number:.3g}"


if __name__ == "__main__":
    sys.exit(main())
