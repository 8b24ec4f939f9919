import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.processes import environment

PROGRAM = """
from streamcs.columns.compiled import compiled

@compiled
def double(number):
    return 2 * number

print(double(21), "loaded" if double.stats.cache_hits else "compiled")
"""
PR_CAPBSET_DROP, CAP_DAC_OVERRIDE = 24, 1


def run(cache):
    prctl = ctypes.CDLL(None).prctl
    return subprocess.check_output(
        [sys.executable, "program.py"],
        env=environment(NUMBA_CACHE_DIR=str(cache)),
        # Otherwise root may write anywhere.
        preexec_fn=lambda: os.getuid() or prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE, 0, 0, 0),
        text=True,
    ).split()


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_cache_that_cannot_be_written_is_still_read(tmp_path):
    Path("program.py").write_text(PROGRAM)
    cache = tmp_path / "cache"
    assert run(cache) == ["42", "compiled"]
    for folder in (cache, *cache.iterdir()):
        folder.chmod(0o555)
    assert run(cache) == ["42", "loaded"]
