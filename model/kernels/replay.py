"""Replays recorded launches with the real kernels, on the CPU. Run it with TRITON_INTERPRET=1.

tests/model/launches.rs makes the record. For each operation it holds the launches exactly as CUDA would get them, the
memory that they point to, and what the operation's libtorch twin wrote. Each launch is checked against the PTX's own
parameter list and against the alignments that the kernel was promised. Then the kernels must write what the twin did.
"""

import argparse
import json
import re
import sys
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from triton.runtime.errors import InterpreterError

from .compile import PTX_FOLDER
from .interpreter import NUMPY_TYPES, Buffer, launch
from .variants import Variant, all_variants

# How PTX declares a parameter of each of Triton's types.
PTX_TYPES = {"*bf16": "u64", "*fp32": "u64", "*i32": "u64", "i32": "u32", "fp32": "f32"}
# Triton ends every kernel's parameters with two pointers to scratch memory.
SCRATCH_POINTERS = ["u64", "u64"]

Record = dict[str, Any]


class Mismatch(Exception):
    pass


@cache
def ptx_signature(architecture: str, kernel: str) -> Record:
    ptx = (PTX_FOLDER / architecture / f"{kernel}.ptx").read_text()
    entry, parameters, threads = re.findall(r"\.entry (\w+)\((.*?)\)\s*\.reqntid (\d+)", ptx, re.DOTALL)[0]
    return {"entry": entry, "threads": int(threads), "types": re.findall(r"\.param \.(\w+)", parameters)}


def check_against_ptx(recorded: Record, variant: Variant) -> None:
    types = [PTX_TYPES[kind.triton_type] for kind in variant.parameters().values()] + SCRATCH_POINTERS
    if len(recorded["parameters"]) != len(types):
        raise Mismatch(f"it has {len(recorded['parameters'])} parameters, and the kernel takes {len(types)}")
    for architecture, settings in recorded["architectures"].items():
        launched = settings | {"types": types}
        declared = ptx_signature(architecture, recorded["kernel"])
        if launched != declared:
            raise Mismatch(f"it is launched as {launched}, and the PTX for {architecture} declares {declared}")


def decode_arguments(recorded: Record, variant: Variant, buffers: dict[int, Buffer]) -> list[Any]:
    """Reads each parameter's bits as the kernel would. A pointer's bits are the recorded address of a buffer."""
    arguments: list[Any] = []
    for (name, kind), bits in zip(variant.parameters().items(), recorded["parameters"], strict=False):
        if bits % kind.multiple_of != 0:
            raise Mismatch(f"{name} is {bits}, and the kernel was promised a multiple of {kind.multiple_of}")
        if not kind.triton_type.startswith("*"):
            arguments.append(np.uint32(bits).view(NUMPY_TYPES[kind.triton_type]))
        elif bits in buffers and f"*{buffers[bits].element_type}" == kind.triton_type:
            arguments.append(buffers[bits])
        else:
            raise Mismatch(f"{name} does not point to a tensor of type {kind.triton_type}")
    return arguments


def read_buffer(tensor: Record, data: bytes) -> Buffer:
    values = np.frombuffer(data, NUMPY_TYPES[tensor["type"]], tensor["length"], tensor["offset"])
    return Buffer(tensor["type"], values.copy())


def worst_row_error(actual: np.ndarray, expected: np.ndarray, least_length: float) -> float:
    """The largest difference between two rows, relative to the expected row's length.

    Values that are not finite, as in the KV pool's unwritten slots, must be the same in both.
    """
    is_finite = np.isfinite(expected)
    if not np.array_equal(actual[~is_finite], expected[~is_finite], equal_nan=True):
        return np.inf
    actual = np.where(is_finite, actual, 0)
    expected = np.where(is_finite, expected, 0)
    lengths = np.maximum(np.linalg.norm(expected, axis=1), least_length)
    return float(np.max(np.linalg.norm(actual - expected, axis=1) / lengths))


def replay(operation: Record, data: bytes, variants: dict[str, Variant]) -> None:
    buffers = {tensor["address"]: read_buffer(tensor, data) for tensor in operation["before"]}
    for recorded in operation["launches"]:
        variant = variants[recorded["kernel"]]
        check_against_ptx(recorded, variant)
        launch(variant, recorded["grid"], decode_arguments(recorded, variant, buffers))

    for output in operation["outputs"]:
        actual = buffers[output["expected"]["address"]].as_floats().reshape(-1, output["row_length"])
        expected = read_buffer(output["expected"], data).as_floats().reshape(actual.shape)
        error = worst_row_error(actual, expected, output["least_length"])
        if not error <= output["tolerance"]:
            raise Mismatch(f"{output['name']} is off by {error:.1e}, where {output['tolerance']:.0e} is allowed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("record", type=Path, help="the folder that the test wrote")
    folder = parser.parse_args().record
    variants = all_variants()

    launched = []
    complaints = []
    for path in sorted(folder.glob("*.jsonl")):
        data = path.with_suffix(".bin").read_bytes()
        for number, line in enumerate(path.read_text().splitlines(), 1):
            operation = json.loads(line)
            kernels = [recorded["kernel"] for recorded in operation["launches"]]
            launched += kernels
            try:
                replay(operation, data, variants)
            except (Mismatch, InterpreterError) as cause:
                complaints.append(f"{path.name}:{number}: {' and '.join(kernels)}: {cause}")

    complaints += [f"the record never launches {kernel}" for kernel in variants if kernel not in launched]
    if complaints:
        sys.exit("\n".join(complaints))
    print(f"{len(launched)} launches of {len(variants)} kernels agree with their PTX and with their twins.")


if __name__ == "__main__":
    main()
