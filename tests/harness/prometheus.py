import json
from pathlib import Path
from urllib.parse import urlencode

import yaml

from tests.harness.processes import ROOT, free_port, get, program, spawn, wait_for


class Prometheus:
    """A real server with the shipped configuration and rules, pointed at workers on loopback."""

    def __init__(self, folder, ports, interval="1s", port=None):
        """`ports` maps each job's name to its workers' ports."""
        folder = Path(folder)
        self.port = port or free_port()
        config = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())
        config["global"] = {"scrape_interval": interval, "evaluation_interval": interval}
        config["rule_files"] = [str(ROOT / "deploy/prometheus" / name) for name in config["rule_files"]]
        for job in config["scrape_configs"]:
            del job["dns_sd_configs"]
            job["static_configs"] = [
                {"targets": [f"127.0.0.1:{at}" for at in ports.get(job["job_name"], [])]}
            ]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/prometheus"]
        self._process = spawn(
            [program("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{self.port}"],
            folder / "prometheus.log",
        )
        wait_for(lambda: get(f"http://127.0.0.1:{self.port}/-/ready")[0] == 200, "Prometheus to start")

    def query(self, expression):
        status, text = get(f"http://127.0.0.1:{self.port}/api/v1/query?{urlencode({'query': expression})}")
        assert status == 200, f"{expression}: {text}"
        return [float(series["value"][1]) for series in json.loads(text)["data"]["result"]]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
