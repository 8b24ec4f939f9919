"""An earlier release, installed from this repository's own history."""

import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.harness.processes import CACHE, ROOT, Missing, program

RELEASES = ("093a854", "c7ca3e3", "7fe26f7")


def installed(commit):
    """The folder to put first on PYTHONPATH. The release shares today's dependencies."""
    folder = CACHE / f"release-{commit}"
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            source = Path(scratch, "source.zip")
            target = Path(scratch, "target")
            if subprocess.run([program("git"), "-C", ROOT, "archive", "-o", source, commit]).returncode:
                raise Missing(f"needs a clone that holds commit {commit}")
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
            subprocess.run([*pip, "--target", target, source], check=True)
            with suppress(OSError):  # another test process got there first
                target.rename(folder)
    return str(folder)
