"""Makes sure that the programs that tests and lints run are on the PATH or in target/tools/bin."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

TOOLS = Path(__file__).resolve().parent.parent / "target" / "tools"
CONDA_PACKAGES = {
    "redis-server": "redis-server",
    "buf": "buf",
    "grpcurl": "grpcurl",
    "weed": "seaweedfs",
    "helm": "kubernetes-helm",
    "kube-apiserver": "kubernetes-server",
    "etcd": "etcd",
}
# Unpacked beside the checkout, which needs no root.
DEBIAN_PACKAGES = {
    "redis-server": ["redis-server", "redis-tools", "libjemalloc2", "liblzf1"],
    "prometheus": ["prometheus"],
    "promtool": ["prometheus"],
}
# These need too many libraries to be unpacked, so root installs them.
SYSTEM_PACKAGES = {"chromedriver": ["chromium", "chromium-driver"]}


def succeeds(*command: str, folder: Path | None = None) -> bool:
    return subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=False).returncode == 0


def from_conda(program: str) -> Path | None:
    conda = next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)
    prefix, channel = TOOLS / CONDA_PACKAGES[program], ["--override-channels", "--channel", "conda-forge"]
    found = prefix / "bin" / program
    if conda and not found.exists():
        succeeds(conda, "create", "--yes", "--quiet", "--prefix", str(prefix), *channel, CONDA_PACKAGES[program])
    return found if found.exists() else None


def from_debian(program: str) -> Path | None:
    prefix = TOOLS / "debian"
    prefix.mkdir(exist_ok=True)
    if os.geteuid() == 0:
        succeeds("apt-get", "update", "--quiet")
    if not succeeds("apt-get", "download", "--quiet", *DEBIAN_PACKAGES[program], folder=prefix):
        return None
    # Newer releases have it in a package of its own.
    if program == "promtool":
        succeeds("apt-get", "download", "--quiet", program, folder=prefix)
    if not all(succeeds("dpkg", "--extract", str(package), str(prefix)) for package in prefix.glob("*.deb")):
        return None
    libraries = ":".join(map(str, prefix.glob("usr/lib/*-linux-*")))
    wrapper = prefix / f"run-{program}"
    wrapper.write_text(f'#!/bin/sh\nLD_LIBRARY_PATH="{libraries}" exec "{prefix}/usr/bin/{program}" "$@"\n')
    wrapper.chmod(0o755)
    return wrapper


def from_system(program: str) -> Path | None:
    if os.geteuid() == 0 and succeeds("apt-get", "update", "--quiet"):
        succeeds("apt-get", "install", "--yes", "--quiet", "--no-install-recommends", *SYSTEM_PACKAGES[program])
    found = shutil.which(program)
    return Path(found) if found else None


def main() -> None:
    (TOOLS / "bin").mkdir(parents=True, exist_ok=True)
    for program in sys.argv[1:]:
        link = TOOLS / "bin" / program
        if link.exists() or shutil.which(program):
            continue
        print(f"Fetching {program} into {TOOLS}", file=sys.stderr)
        found = from_conda(program) if program in CONDA_PACKAGES else None
        if not found and program in DEBIAN_PACKAGES and shutil.which("apt-get"):
            found = from_debian(program)
        if program in SYSTEM_PACKAGES and shutil.which("apt-get"):
            found = from_system(program)
        if not found:
            sys.exit(f"{program} could not be fetched. Install it, or have micromamba and apt so that it can be.")
        link.unlink(missing_ok=True)
        link.symlink_to(found)


if __name__ == "__main__":
    main()
