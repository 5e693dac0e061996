"""Time every feature against a baseline: python benchmarks/run.py DATA [TOPIC...] [--full]."""

import argparse
import importlib
import tempfile
from pathlib import Path

from harness import BenchmarkContext, Timing

TOPICS = (
    "inputs",
    "analysis",
    "vessels",
    "ers",
    "isri",
    "cohort",
    "change",
    "documents",
    "tables",
    "migration",
    "letters",
    "index",
    "evaluation",
    "audit",
    "review",
    "edits",
    "training",
)


def format_table_row(timing: Timing) -> str:
    baseline, ratio = "", ""
    if timing.baseline_seconds:
        baseline = f"{timing.baseline}, {timing.baseline_seconds:.3g} s"
        ratio = f"{timing.baseline_seconds / timing.seconds:.3g}×"
    memory = f"{timing.peak_mb:.0f}" if timing.peak_mb else ""
    return f"| {timing.label} | {timing.seconds:.3g} | {baseline} | {ratio} | {memory} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of real photographs")
    parser.add_argument("topics", nargs="*", default=TOPICS, help=", ".join(TOPICS))
    parser.add_argument("--full", action="store_true", help="add the sizes that take minutes")
    arguments = parser.parse_args()
    print("| Benchmark | Seconds | Baseline | Speed-up | Peak MB |\n|---|---|---|---|---|")
    for topic in arguments.topics:
        with tempfile.TemporaryDirectory() as scratch:
            context = BenchmarkContext(arguments.data.resolve(), Path(scratch), arguments.full)
            for timing in importlib.import_module(topic).run_benchmarks(context):
                print(format_table_row(timing), flush=True)


if __name__ == "__main__":
    main()
