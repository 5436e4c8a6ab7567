"""Makes sure that the programs that tests and lints run are on the PATH or in target/tools/bin."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

TOOLS = Path(__file__).resolve().parent.parent / "target" / "tools"
CONDA_PACKAGES = {"redis-server": "redis-server", "buf": "buf", "grpcurl": "grpcurl", "weed": "seaweedfs"}
# Unpacked beside the checkout, which needs no root.
DEBIAN_REDIS = ["redis-server", "redis-tools", "libjemalloc2", "liblzf1"]


def succeeds(*command: str, folder: Path | None = None) -> bool:
    return subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=False).returncode == 0


def from_conda(program: str) -> Path | None:
    conda = next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)
    prefix, channel = TOOLS / program, ["--override-channels", "--channel", "conda-forge"]
    if conda and succeeds(
        conda, "create", "--yes", "--quiet", "--prefix", str(prefix), *channel, CONDA_PACKAGES[program]
    ):
        return prefix / "bin" / program
    return None


def redis_from_debian() -> Path | None:
    prefix = TOOLS / "debian"
    prefix.mkdir(exist_ok=True)
    if os.geteuid() == 0:
        succeeds("apt-get", "update", "--quiet")
    if not succeeds("apt-get", "download", "--quiet", *DEBIAN_REDIS, folder=prefix):
        return None
    if not all(succeeds("dpkg", "--extract", str(package), str(prefix)) for package in prefix.glob("*.deb")):
        return None
    libraries = next(prefix.glob("usr/lib/*-linux-*"))
    wrapper = prefix / "run-redis-server"
    wrapper.write_text(f'#!/bin/sh\nLD_LIBRARY_PATH="{libraries}" exec "{prefix}/usr/bin/redis-server" "$@"\n')
    wrapper.chmod(0o755)
    return wrapper


def main() -> None:
    (TOOLS / "bin").mkdir(parents=True, exist_ok=True)
    for program in sys.argv[1:]:
        link = TOOLS / "bin" / program
        if link.exists() or shutil.which(program):
            continue
        print(f"Fetching {program} into {TOOLS}", file=sys.stderr)
        found = from_conda(program)
        if not found and program == "redis-server" and shutil.which("apt-get"):
            found = redis_from_debian()
        if not found:
            sys.exit(f"{program} could not be fetched. Install it, or install micromamba so that it can be.")
        link.unlink(missing_ok=True)
        link.symlink_to(found)


if __name__ == "__main__":
    main()
