"""What pyproject.toml declares, against what the source needs. `make floors` runs the oldest versions."""

import re
import sys
from importlib import metadata

import pytest
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.harness.floors import floors
from tests.harness.processes import ROOT


def test_every_package_that_the_source_imports_is_declared():
    source = "\n".join(
        path.read_text() for top in ("streamcs", "workers") for path in (ROOT / top).rglob("*.py")
    )
    imported = re.findall(r"^ *(?:from (\w+)[\w.]* import |import (\w+)[\w.]*(?: as \w+)?$)", source, re.M)
    modules = {"".join(names) for names in imported} - sys.stdlib_module_names - {"streamcs"}
    packages = metadata.packages_distributions()
    declared = floors().keys()
    undeclared = [
        module for module in sorted(modules) if declared.isdisjoint(map(canonicalize_name, packages[module]))
    ]
    assert "numpy" in modules and undeclared == []


def test_only_the_tested_release_of_the_kafka_client_is_allowed():
    assert floors()["kafka-python"] == ("==", metadata.version("kafka-python"))


@pytest.mark.parametrize(
    ("package", "broken"),
    [
        ("filelock", "3.13.4"),  # takes no `blocking`
        ("msgspec", "0.20.0"),  # its DecodeError is no ValueError
        ("numpy", "2.0.0"),  # `isin` overflows on hashes
        ("pyarrow", "25.0.0"),  # its NFC is NFD
        ("xopen", "2.0.0"),  # reads no CSV
    ],
)
def test_a_version_that_is_known_not_to_work_is_not_allowed(package, broken):
    assert Version(floors()[package][1]) > Version(broken)
