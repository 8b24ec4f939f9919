import ctypes
import os
import random
import resource
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from http.server import ThreadingHTTPServer
from pathlib import Path

from tests.harness import few_trees

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "streamcs"
STREAMCS = [sys.executable, "-m", "streamcs_workers.cli"]
_HOW_TO_GET = {
    "java": "Java 17 or later (apt-get install default-jre-headless)",
    "mvn": "Maven (apt-get install maven)",
    "promtool": "Prometheus (apt-get install prometheus)",
}
_PR_SET_PDEATHSIG = 1
_random = random.SystemRandom()
_ports_given = set()
_loopback = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Missing(Exception):
    """A program that this needs is not installed."""


def program(name):
    if path := shutil.which(name):
        return path
    raise Missing(f"needs {_HOW_TO_GET.get(name, f'{name} (apt-get install {name})')}")


def free_port():
    """One that nothing takes before it is bound: no outgoing connection, and no other test process."""
    own = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    while True:
        port = _random.randrange(10_000 + own, 32_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in _ports_given:
                _ports_given.add(port)
                return port


def spawn(command, log, errors=None, **options):
    """On Linux the child dies with this process, however this one ends."""
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
    with Path(log).open("ab") as file, Path(errors or log).open("ab") as error_file:
        return subprocess.Popen(
            list(map(str, command)),
            stdout=file,
            stderr=error_file,
            preexec_fn=prctl and (lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)),
            **options,
        )


def code_for(command, patch=""):
    """Starts whichever release comes first on the path, by its own entry point. `patch` runs before that."""
    start = "importlib.metadata.distribution('streamcs').entry_points['streamcs'].load()()"
    return f"{few_trees.patch_for(command)}{patch}\nimport importlib.metadata\n{start}"


def streamcs(command, *arguments, patch=""):
    return [sys.executable, "-c", code_for(command, patch), command, *map(str, arguments)]


def environment(**variables):
    """This process's environment, without any streamcs setting in it."""
    return {key: value for key, value in os.environ.items() if not key.startswith("STREAMCS_")} | variables


def wait_for(condition, what, seconds=90, pause=0.1):
    """Ask until the condition holds. A costly one is asked less often, to leave the processor to the work."""
    deadline = time.monotonic() + seconds
    while True:
        started = time.thread_time()
        if result := condition():
            return result
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(max(pause, min(1, 5 * (time.thread_time() - started))))


def get(url):
    """The status and the text, with status 0 if nothing answers."""
    try:
        with _loopback.open(url, timeout=5) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return 0, ""


def children_of(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for listed in lists for child in listed.read_text().split()]


def is_running(pid):
    """A process that has ended, but that no parent has waited for, is not."""
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def cpu_seconds(pid):
    """Linux's CPU clock for another process, all its threads included."""
    return time.clock_gettime(~pid << 3 | 2)


def memory_megabytes(pid, kind="VmRSS"):
    """Zero once the process has ended."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) / 1024 for line in lines if line.startswith(kind))


def proportional_megabytes(pid):
    """Its memory, in which a page that it shares with other processes counts in part."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) / 1024 for line in lines if line.startswith("Pss:"))


@contextmanager
def serving(handler, **attributes):
    """A local HTTP server, on which its handler finds these attributes."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        vars(server).update(attributes, url=f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def no_room(pid, size=0):
    """Meanwhile the process can write no file beyond this size, as if its disk were full."""
    usual = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)
