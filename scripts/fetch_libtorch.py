"""Points the checkout's .libtorch link at libtorch, fetching it into a per-user cache unless LIBTORCH is set."""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

TORCH = "2.11.0"
# On x86-64, libtorch_cpu.so links these two even where there is no GPU.
X86_COMPANIONS = ["nvidia-cuda-cupti==13.0.85", "nvidia-cuda-runtime==13.0.96"]
LINK = Path(__file__).resolve().parent.parent / ".libtorch"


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
            install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", str(staged)]
            if subprocess.run([*install, *packages], check=False).returncode != 0:
                sys.exit(f"pip could not fetch PyTorch {TORCH}, which needs Python 3.10 or later. Or set LIBTORCH.")
            staged.rename(target)
    return target / "torch"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuda", action="store_true", help="also fetch the libraries that a GPU needs")
    cuda = parser.parse_args().cuda
    if sys.platform != "linux":
        sys.exit("Forage builds on Linux only.")
    own = os.environ.get("LIBTORCH")
    libtorch = Path(own).resolve() if own else fetch(cuda)
    if not (libtorch / "lib" / "libtorch_cpu.so").is_file():
        sys.exit(f"{libtorch} does not hold lib/libtorch_cpu.so")
    if LINK.resolve() != libtorch.resolve():
        LINK.unlink(missing_ok=True)
        LINK.symlink_to(libtorch)


if __name__ == "__main__":
    main()
