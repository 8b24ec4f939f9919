"""Writes the parts of the docs that come from the code: python docs/generate.py"""

import json
from pathlib import Path

import msgspec

from streamcs.settings.readers import spelled
from streamcs_workers.cli.flags import settings_by_panel
from streamcs_workers.messages.alerts import Alert, Score
from streamcs_workers.messages.dead_letters import DeadLetter
from streamcs_workers.messages.list_changes import ListChange

DOCS = Path(__file__).parent
MARK = "<!-- The tables below are written by docs/generate.py. -->\n"


def settings_tables():
    text, current = "", None
    for panel, item in settings_by_panel():
        if panel != current:
            text += f"\n## {(current := panel)}\n\n| Setting | Default | Meaning |\n|---|---|---|\n"
        default = spelled(item.default)
        secret = " Secret." if item.metadata["secret"] else ""
        text += f"| `{item.name}` | {f'`{default}`' if default else ''} | {item.metadata['help']}{secret} |\n"
    return text


def generated():
    files = {
        DOCS / f"schemas/{name}.json": json.dumps(
            {"$schema": "https://json-schema.org/draft/2020-12/schema"} | msgspec.json.schema(message),
            indent=1,
        )
        + "\n"
        for name, message in (
            ("alert", Alert),
            ("score", Score),
            ("dead-letter", DeadLetter),
            ("list-change", ListChange),
        )
    }
    page = DOCS / "configuration.md"
    return files | {page: page.read_text().partition(MARK)[0] + MARK + settings_tables()}


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content)
