"""The training commands, on a small labelled data set. Needs the `train` extra."""

from collections.abc import Iterator

from harness import BenchmarkContext, Timing, measure_command


def run_benchmarks(context: BenchmarkContext) -> Iterator[Timing]:
    steps = "200" if context.is_full else "20"
    hrf, idrid = context.data_directory / "HRF", context.data_directory / "IDRiD"
    commands = {
        f"`train net`, {steps} steps on HRF": ("net", hrf, "--steps", steps, "--head-steps", "0")
    }
    if context.is_full:
        commands |= {f"`train {method}` on IDRiD": (method, idrid) for method in ("ers", "isri")}
    for label, arguments in commands.items():
        seconds, peak_mb = measure_command(
            "train", *arguments, "-o", context.scratch_directory / arguments[0]
        )
        yield Timing(label, seconds, peak_mb=peak_mb)
