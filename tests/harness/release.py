"""An earlier release, installed from this repository's own history."""

import subprocess
import sys
import tempfile
from pathlib import Path

from filelock import FileLock

from tests.harness.processes import CACHE, ROOT, Missing, environment, program

RELEASES = ("093a854", "c7ca3e3", "7fe26f7")


def installed(commit):
    """The folder to put first on PYTHONPATH. The release shares today's dependencies."""
    folder = CACHE / f"release-{commit}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                target = Path(scratch, "target")
                _install(commit, target)
                _compile_loops(target)
                target.rename(folder)
    return str(folder)


def _install(commit, target):
    source = target.with_name("source.zip")
    if subprocess.run([program("git"), "-C", ROOT, "archive", "-o", source, commit]).returncode:
        raise Missing(f"needs a clone that holds commit {commit}")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
    subprocess.run([*pip, "--target", target, source], check=True)


def _compile_loops(target):
    """Or each of its workers would compile them all at once, while a test waits."""
    (path,) = target.rglob("warm_up.py")  # each release has it in another place
    module = ".".join(path.relative_to(target).with_suffix("").parts)
    code = f"from {module} import warm_up; warm_up()"
    subprocess.run([sys.executable, "-c", code], cwd=target, env=environment(), check=True)
