import json
import platform
import re
import runpy
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.harness.processes import ROOT, Missing, environment, program
from tests.harness.stack import SERVICES


def test_compose_accepts_the_file():
    commands = (["docker", "compose"], ["docker-compose"])
    usable = [
        c
        for c in commands
        if shutil.which(c[0]) and not subprocess.run([*c, "version"], capture_output=True).returncode
    ]
    if not usable:
        raise Missing("needs Docker Compose 2 or later; no engine is needed")
    done = subprocess.run(
        [*usable[0], "config", "--format", "json"], cwd=ROOT, capture_output=True, text=True, check=True
    )
    ports = [
        port for service in json.loads(done.stdout)["services"].values() for port in service.get("ports", [])
    ]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


@pytest.mark.parametrize("service", SERVICES.values(), ids=SERVICES)
def test_images_are_pinned_mounts_exist_and_servers_have_health_checks(service):
    assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"])
    assert all(
        (ROOT / mount.partition(":")[0]).exists() for mount in service["volumes"] if mount.startswith(".")
    )
    assert ("healthcheck" in service) == ("restart" in service)


def test_loops_that_were_compiled_for_the_image_serve_on_another_processor(tmp_path):
    """The image's variables are used here, outside any container, with the processor's identity changed."""
    stages = (ROOT / "deploy/Dockerfile").read_text().split("\nFROM ")
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
    own = "\n".join(stage for stage in stages if f" AS {architecture}\n" in stage)
    variables = dict(word.split("=") for line in re.findall(r"ENV (.+)", own) for word in shlex.split(line))
    elsewhere = (
        "from llvmlite import binding\n"
        "binding.get_host_cpu_name = lambda: 'generic'\n"
        "binding.get_host_cpu_features = binding.FeatureMap\n"
    )
    count_compilations = (
        "import pyarrow\n"
        "from streamcs_workers.kafka import bulk\n"
        "bulk.Bulk.of_values(pyarrow.array([b'key']), [b'value']).partitions(1)\n"
        "print(len(bulk._murmur2.stats.cache_misses))"
    )
    options = {"env": environment(NUMBA_CACHE_DIR=str(tmp_path), **variables), "text": True}
    compilations = [
        int(subprocess.check_output([sys.executable, "-c", machine + count_compilations], **options))
        for machine in ("", elsewhere)
    ]
    assert compilations == [1, 0]


def test_every_rule_has_a_passing_case_and_a_runbook_entry():
    folder = ROOT / "deploy/prometheus"
    cases = sorted(folder.glob("*.test.yml"))
    for arguments in (["check", "config", "prometheus.yml"], ["test", "rules", *cases]):
        subprocess.run([program("promtool"), *arguments], cwd=folder, check=True)
    groups = yaml.safe_load((folder / "rules.yml").read_text())["groups"]
    for alert in filter(None, (rule.get("alert") for group in groups for rule in group["rules"])):
        assert any(f"alertname: {alert}" in file.read_text() for file in cases)
        assert f"### {alert}\n" in (ROOT / "docs/monitoring.md").read_text()


def test_the_dashboard_is_what_grafanas_sdk_builds():
    built = runpy.run_path(ROOT / "deploy/grafana/dashboard.py")["build"]()
    assert (ROOT / "deploy/grafana/dashboards/benefit.json").read_text() == built
