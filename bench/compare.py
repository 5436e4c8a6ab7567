"""Runs each workload on its peer and on Forage in turn, and prints the ratios. Run nothing else meanwhile.

It needs the packages of bench/requirements.txt, and `make build`.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
FORAGE = HERE.parent / "target" / "release" / "forage"
# Freed memory is reused, as in Forage, where glibc would return it and fault it in again.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**32), "MALLOC_TRIM_THRESHOLD_": str(2**36), "MALLOC_MMAP_MAX_": "0"}
# The fastest settings found for each peer.
PEERS = {
    "shared-prompt": ["with_trl", "--micro-batch", "1", "--cache", "static"],
    "search": ["with_trl", "--micro-batch", "1", "--cache", "static"],
    "judge": ["with_transformers", "--micro-batch", "1"],
    "decode": ["with_llama_cpp", "--flash-attention"],
}


def measure(command: list[str], environment: dict[str, str]) -> dict[str, Any]:
    done = subprocess.run(command, cwd=HERE, env=os.environ | environment, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    figures = json.loads(done.stdout.splitlines()[-1])
    print(json.dumps({"command": command[1:]} | figures), file=sys.stderr, flush=True)
    return figures


def rows(name: str, peer: dict[str, Any], own: dict[str, Any]) -> list[str]:
    memory = f"{peer['peak_memory_mb']} MB | {own['peak_memory_mb']} MB |"
    if rates := [key for key in peer if key.startswith("tokens_per_second_")]:
        cells = "| {}, {} | {:.0f} tokens/s | {:.0f} tokens/s | {:.2f} | {}"
        return [
            cells.format(name, key.split("_")[-1], peer[key], own[key], own[key] / peer[key], memory) for key in rates
        ]
    theirs = peer["seconds_per_step"]
    ours = own["seconds_per_step"]
    return [f"| {name} | {theirs:.1f} s | {ours:.1f} s | {theirs / ours:.2f} | {memory}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--steps", default="3", help="timed steps, after one to warm up")
    arguments = parser.parse_args()
    table = ["| workload | peer | Forage | ratio | peer's memory | Forage's |", "| --- " * 6 + "|"]
    for workload in arguments.workloads:
        common = ["--workload", workload, "--steps", arguments.steps]
        program, *settings = PEERS[workload]
        peer = measure([sys.executable, "-m", f"peers.{program}", *common, *settings], ALLOCATOR)
        for suffix, kernel in [("", "true"), (" without the kernel", "false")]:
            own = measure([str(FORAGE), "bench", "--json", *common, "--set", f"model.cpu_kernel={kernel}"], {})
            table += rows(workload + suffix, peer, own)
    print("\n".join(table))


if __name__ == "__main__":
    main()
