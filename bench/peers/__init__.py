"""What the peers share. Each is a program that prints one JSON object, as `forage bench --json` does."""

import argparse
import json
import resource
import statistics
import time
from collections.abc import Callable

GROUPS = 2
GROUP_SIZE = 5
# The batch sizes and the prompt length of the `decode` workload.
SEQUENCES = (1, 5, 40)
DECODE_PROMPT = 128
NEW_TOKENS = 64


def parser(description: str | None, workloads: list[str]) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--workload", choices=workloads, required=True)
    arguments.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments.add_argument("--steps", type=int, default=3)
    arguments.add_argument("--warm-up", type=int, default=1)
    return arguments


def median_seconds(step: Callable[[], object], arguments: argparse.Namespace) -> float:
    seconds = []
    for _ in range(arguments.warm_up + arguments.steps):
        started = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds[arguments.warm_up :])


def decode_rates(generate: Callable[[int], object], arguments: argparse.Namespace) -> dict[str, float]:
    def rate(count: int) -> float:
        return count * NEW_TOKENS / median_seconds(lambda: generate(count), arguments)

    return {f"tokens_per_second_{count}": rate(count) for count in SEQUENCES}


def report(figures: dict[str, float]) -> None:
    peak_kibibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps(figures | {"peak_memory_mb": peak_kibibytes * 1024 // 10**6}))
