"""Prints constraints that hold each dependency to the oldest version that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

_EXTRAS_FOR_USERS = ("geoip", "notify", "registry", "protobuf", "msk", "console")


def floors():
    """Each package that a user's installation can have by name, with its operator and its oldest version."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    extras = [one for extra in _EXTRAS_FOR_USERS for one in project["optional-dependencies"][extra]]
    parts = (
        re.match(r"([\w-]+)(?:\[\w+\])?([>=]=)([\d.]+)", one) for one in project["dependencies"] + extras
    )
    return {part[1]: (part[2], part[3]) for part in parts}


if __name__ == "__main__":
    for name, (_, version) in floors().items():
        print(f"{name}=={version}")
