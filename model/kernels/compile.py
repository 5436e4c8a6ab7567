"""Compiles every kernel to the PTX that the binary embeds. It needs no GPU.

With --check it writes nothing, and fails unless the files in ptx/ are what it would write.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from .variants import Variant, all_variants

PTX_FOLDER = Path(__file__).resolve().parent / "ptx"
CATALOG = "catalog.json"
# Each compute capability, with the most shared memory that a block may use on every card that runs its PTX. The PTX for
# 9.0 loads on Hopper alone. All other cards run that for 8.0, and the smallest of them allow 99 KiB.
SHARED_MEMORY_LIMITS = {80: 99 * 1024, 90: 227 * 1024}
THREADS_PER_WARP = 32


def compile_variant(variant: Variant, capability: int) -> Any:
    parameters = variant.parameters()
    signature = {name: kind.triton_type for name, kind in parameters.items()}
    signature |= dict.fromkeys(variant.constants, "constexpr")
    promises = {
        (index,): [["tt.divisibility", kind.multiple_of]]
        for index, kind in enumerate(parameters.values())
        if kind.multiple_of > 1
    }
    source = ASTSource(variant.kernel, signature, variant.constants, promises)
    target = GPUTarget("cuda", capability, THREADS_PER_WARP)
    return triton.compile(source, target, {"num_warps": variant.warps, "num_stages": variant.stages})


def spilled_bytes(ptx: str) -> int:
    """Assembles the PTX as a driver would, and says how many bytes of registers did not fit."""
    architecture = re.findall(r"^\.target (\w+)", ptx, re.MULTILINE)[0]
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "kernel.ptx").write_text(ptx)
        command = [triton.knobs.nvidia.ptxas.path, "--verbose", f"--gpu-name={architecture}", "kernel.ptx"]
        report = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
    return int(re.findall(r"(\d+) bytes spill stores", report)[0])


def catalog_entry(variant: Variant, compiled: Any) -> dict[str, Any]:
    """What model/src/gpu/catalog.rs needs in order to launch the kernel."""
    parameters = [
        {"name": name, "type": kind.triton_type, "multiple_of": kind.multiple_of}
        for name, kind in variant.parameters().items()
    ]
    return {
        "entry": compiled.metadata.name,
        "threads": THREADS_PER_WARP * compiled.metadata.num_warps,
        "shared_bytes": compiled.metadata.shared,
        "parameters": parameters,
    }


def compile_all(capability: int) -> tuple[dict[str, str], list[str]]:
    """The content of each file in one capability's folder, and what is wrong with the kernels."""
    files = {}
    catalog = {}
    faults = []
    for name, variant in all_variants().items():
        compiled = compile_variant(variant, capability)
        files[f"{name}.ptx"] = compiled.asm["ptx"]
        catalog[name] = catalog_entry(variant, compiled)
        if spilled := spilled_bytes(compiled.asm["ptx"]):
            faults.append(f"{name} spills {spilled} bytes of registers")
        if compiled.metadata.shared > SHARED_MEMORY_LIMITS[capability]:
            faults.append(f"{name} needs {compiled.metadata.shared} bytes of shared memory")
        if compiled.metadata.global_scratch_size or compiled.metadata.profile_scratch_size:
            faults.append(f"{name} needs scratch memory, which no launch passes")
    files[CATALOG] = json.dumps(catalog, indent=1) + "\n"
    return files, faults


def stale_files(folder: Path, files: dict[str, str]) -> list[str]:
    stored = {path.name: path.read_text() for path in folder.glob("*")}
    return sorted(name for name in stored.keys() | files.keys() if stored.get(name) != files.get(name))


def write_files(folder: Path, files: dict[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in stale_files(folder, files):
        if name in files:
            (folder / name).write_text(files[name])
        else:
            (folder / name).unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="compare with the stored files instead of writing them")
    arguments = parser.parse_args()
    # Line information would put this checkout's path into the PTX.
    triton.knobs.compilation.disable_line_info = True
    # Triton evaluates a kernel's annotations, and would refuse the classes of parameters.py.
    triton.knobs.compilation.allow_non_constexpr_globals = True

    complaints = []
    for capability in SHARED_MEMORY_LIMITS:
        folder = PTX_FOLDER / f"sm_{capability}"
        files, faults = compile_all(capability)
        if arguments.check:
            faults += [f"{name} is stale: run `make ptx`" for name in stale_files(folder, files)]
        else:
            write_files(folder, files)
        complaints += [f"{folder.name}: {fault}" for fault in faults]
    if complaints:
        sys.exit("\n".join(complaints))
    print(f"The PTX of {len(all_variants())} kernels is current, and assembles without spills.")


if __name__ == "__main__":
    main()
