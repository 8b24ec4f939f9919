"""docker-compose.yml's own commands and settings, as local processes: python -m tests.harness.stack"""

import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import yaml

from streamcs_workers.monitoring.server import PORTS as EVERY_PORT
from tests.harness.broker import Broker
from tests.harness.forked import launch
from tests.harness.processes import ROOT, Missing, free_port, get, wait_for
from tests.harness.prometheus import Prometheus

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
PORTS = {role: port for role, port in EVERY_PORT.items() if role in SERVICES}
_CONSOLE_PORT = 8070


def broker_properties():
    """All but the addresses, which are a container's."""
    variables = SERVICES["kafka"]["environment"].items()
    return {
        name.removeprefix("KAFKA_").lower().replace("_", "."): value
        for name, value in variables
        if "LISTENER" not in name
    }


@contextmanager
def stack(folder, ports):
    """`ports` has one for kafka, prometheus, checkout, the console's pages, and each service's metrics."""
    with ExitStack() as running:
        broker = running.enter_context(Broker(folder, broker_properties(), ports["kafka"]).format())

        def start(name):
            service = SERVICES[name]
            mounts = {
                inside: str((ROOT if outside.startswith(".") else folder) / outside)
                for outside, inside, *_ in (item.split(":") for item in service["volumes"])
            }
            variables = {key: mounts.get(value, value) for key, value in service["environment"].items()}
            variables |= {"STREAMCS_BROKERS": broker.address, "STREAMCS_METRICS_HOST": "127.0.0.1"}
            variables["STREAMCS_METRICS_PORT"] = str(ports.get(name, ""))
            variables |= {
                "STREAMCS_GATEWAY_HOST": "127.0.0.1",
                "STREAMCS_GATEWAY_PORT": str(ports["checkout"]),
            }
            variables["STREAMCS_GATEWAY_TOKEN"] = "demo"
            variables |= {
                "STREAMCS_CONSOLE_HOST": "127.0.0.1",
                "STREAMCS_CONSOLE_PORT": str(ports["pages"]),
            }
            process = launch(service["command"], folder, variables, [folder / f"{name}.log"] * 2)
            running.callback(process.wait)
            running.callback(process.kill)
            return process

        assert start("topics").wait() == 0, (folder / "topics.log").read_text()
        for role in PORTS:
            start(role)
        for role, port in PORTS.items():
            url = f"http://127.0.0.1:{ports[role]}/readyz"
            wait_for(lambda url=url: get(url)[0] == 200, f"the {role}", 180)
            *_, check = SERVICES[role]["healthcheck"]["test"]
            check = check.replace(str(port), str(ports[role])).replace(
                str(_CONSOLE_PORT), str(ports["pages"])
            )
            subprocess.run([sys.executable, "-c", check], check=True)
        start("traffic")
        yield running.enter_context(
            Prometheus(folder, {role: [ports[role]] for role in PORTS}, port=ports["prometheus"])
        )


def free_ports():
    return {name: free_port() for name in ("kafka", "prometheus", "checkout", "pages", *PORTS)}


if __name__ == "__main__":
    try:
        with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="stack-") as logs:
            print(f"Starting. Logs are in {logs}.", flush=True)
            with stack(
                Path(logs),
                PORTS | {"kafka": 9092, "prometheus": 9090, "checkout": 8090, "pages": _CONSOLE_PORT},
            ):
                print("Kafka is at 127.0.0.1:9092, and Prometheus at http://127.0.0.1:9090.")
                print("The link to the console is in console.log.")
                print(
                    "Try the query streamcs:benefit_money:sum after a minute. Ctrl-C stops it all.",
                    flush=True,
                )
                signal.pause()
    except Missing as missing:
        sys.exit(f"The stack {missing}.")
