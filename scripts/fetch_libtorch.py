"""Points the checkout's .libtorch link at libtorch, fetching it into a per-user cache unless LIBTORCH is set."""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TORCH = "2.11.0"
# On x86-64, libtorch_cpu.so links these two even where there is no GPU.
X86_COMPANIONS = ["nvidia-cuda-cupti==13.0.85", "nvidia-cuda-runtime==13.0.96"]
# Only their headers are kept, for compiling the NCCL path. NCCL must be the version that libtorch was built with.
HEADERS = ["nvidia-nccl-cu13==2.28.9", "nvidia-cuda-crt==13.0.88", "nvidia-cuda-cccl==13.0.85"]
LINK = Path(__file__).resolve().parent.parent / ".libtorch"


def install(packages: list[str], target: Path) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", str(target)]
    if subprocess.run([*pip, *packages], check=False).returncode != 0:
        sys.exit(f"pip could not fetch {packages[0]}. PyTorch {TORCH} needs Python 3.10 or later. Or set LIBTORCH.")


def fetch_headers(target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        packages, staged = Path(scratch) / "packages", Path(scratch) / "include"
        install([*HEADERS, "--no-deps"], packages)
        for folder in packages.glob("nvidia/*/include"):
            shutil.copytree(folder, staged, dirs_exist_ok=True)
        staged.rename(target)


def fetch(cuda: bool) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "forage"
    target = cache / f"libtorch-{TORCH}{'-cuda' if cuda else ''}"
    if not target.is_dir():
        print(f"Fetching libtorch {TORCH} into {target}", file=sys.stderr)
        cache.mkdir(parents=True, exist_ok=True)
        packages = [f"torch=={TORCH}"]
        if not cuda and platform.machine() == "x86_64":
            packages += ["--no-deps", *X86_COMPANIONS]
        # Renamed into place, so that an interrupted download is never taken for a whole one.
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            staged = Path(scratch) / "packages"
            install(packages, staged)
            staged.rename(target)
    if platform.machine() == "x86_64" and not (target / "nccl-include").is_dir():
        fetch_headers(target / "nccl-include")
    return target / "torch"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuda", action="store_true", help="also fetch the libraries that a GPU needs")
    parser.add_argument("--print", action="store_true", help="print the folder, as a value for LIBTORCH")
    arguments = parser.parse_args()
    if sys.platform != "linux":
        sys.exit("Forage builds on Linux only.")
    own = os.environ.get("LIBTORCH")
    libtorch = Path(own).resolve() if own else fetch(arguments.cuda)
    if not (libtorch / "lib" / "libtorch_cpu.so").is_file():
        sys.exit(f"{libtorch} does not hold lib/libtorch_cpu.so")
    if arguments.print:
        print(libtorch)
    elif LINK.resolve() != libtorch.resolve():
        LINK.unlink(missing_ok=True)
        LINK.symlink_to(libtorch)


if __name__ == "__main__":
    main()
