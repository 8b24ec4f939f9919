"""`streamcs models`: these act on running scorers, through the models topic."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamcs.errors import InputError

from ..errors import Failure
from ..settings import WorkerSettings
from .flags import AsJson, connected, with_settings
from .terminal import say, show_table

if TYPE_CHECKING:
    from ..models.catalog import Manifest
    from ..models.store import Store

app = typer.Typer(help="See, pin, roll back, challenge and share ensembles.", no_args_is_help=True)
Version = Annotated[str | None, typer.Argument(help="As `models list` shows it. Default: the one in use.")]


@app.command("list")
@with_settings("Kafka")
def list_models(settings: WorkerSettings, as_json: AsJson = False) -> None:
    """List every site's ensembles, oldest first."""
    with _store(settings) as store:
        catalog = store.catalog
    rows: list[dict[str, Any]] = [
        {
            "version": version,
            "trained_at": datetime.fromtimestamp(manifest.trained_at, UTC).isoformat(timespec="seconds"),
            "members": list(manifest.members),
            "latest": manifest == catalog.latest(site),
            "pinned": site in catalog.pins and catalog.pins[site].version == version,
        }
        for site in sorted(catalog.manifests)
        for version, manifest in catalog.versions(site).items()
    ]
    if as_json:
        print(json.dumps(rows))
        return
    cells = []
    for row in rows:
        marks = ", ".join(mark for mark in ("latest", "pinned") if row[mark])
        cells.append((row["version"], row["trained_at"], marks, len(row["members"])))
    if rows:
        show_table(("Version", "Trained", "", "Members"), cells, left=3)
    else:
        say("There is no ensemble yet.")


@app.command()
@with_settings("Kafka")
def show(settings: WorkerSettings, version: Version = None) -> None:
    """Show an ensemble's members, and the features that they split on most."""
    with _store(settings) as store:
        manifest = _find(store, settings, version)
        members = store.members(manifest)
    say(f"{manifest.version}, for the features {manifest.fingerprint}, after {manifest.chunks:,} chunks.")
    rows = []
    for name, member in members.items():
        header, splits = member.header, member.input[member.input >= 0].tolist()
        favourites = ", ".join(
            name for name, _ in Counter(header.inputs[at].feature for at in splits).most_common(3)
        )
        figures = (header.rows, header.frauds, len(member.roots), len(member.packed))
        rows.append((name, favourites, *(f"{figure:,}" for figure in figures)))
    show_table(("Member", "Splits most on", "Rows", "Frauds", "Trees", "Bytes"), rows, left=2)


@app.command()
@with_settings("Kafka")
def pin(settings: WorkerSettings, version: Version = None) -> None:
    """Hold scorers on one ensemble. The trainer goes on."""
    with _store(settings) as store:
        _pin(store, _find(store, settings, version))


@app.command()
@with_settings("Kafka")
def rollback(settings: WorkerSettings) -> None:
    """Pin the ensemble before the one in use."""
    with _store(settings) as store:
        current, versions = _find(store, settings, None), store.catalog.versions(_leader(store, settings))
        if not (earlier := list(versions)[: list(versions).index(current.version)]):
            raise Failure(f"There is no ensemble before {current.version}.")
        _pin(store, versions[earlier[-1]])


@app.command()
@with_settings("Kafka")
def resume(settings: WorkerSettings) -> None:
    """Remove the pin, so that scorers follow the trainer again."""
    with _store(settings) as store:
        store.pin(site := _leader(store, settings), None)
    say(f"Scorers follow the latest ensemble of the site {site!r}.")


@app.command()
@with_settings("Kafka")
def export(settings: WorkerSettings, file: Path, version: Version = None) -> None:
    """Write an ensemble to a file, for another site."""
    from ..models.bundle import pack_bundle

    with _store(settings) as store:
        manifest = _find(store, settings, version)
        file.write_bytes(pack_bundle(manifest, store.members(manifest)))
    say(f"Wrote {manifest.version} to {file}.")


@app.command("import")
@with_settings("Kafka")
def import_(
    settings: WorkerSettings, file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)]
) -> None:
    """Publish another site's exported ensemble here."""
    from streamcs.features.featuriser import layout_of
    from streamcs.schema import Schema

    from ..models.bundle import import_bundle

    with _store(settings) as store:
        manifest = import_bundle(store, file.read_bytes(), layout_of(Schema.of(settings)), settings.site)
    say(f"Imported {manifest.version}. Scorers use it if trusted_sites holds {manifest.site!r}.")


@contextmanager
def _store(settings: WorkerSettings) -> Iterator["Store"]:
    from ..models.store import Store

    with connected(settings) as cluster:
        store = Store(cluster)
        store.refresh()
        yield store


def _leader(store: "Store", settings: WorkerSettings) -> str:
    return store.catalog.challenge(settings.site).champion


def _find(store: "Store", settings: WorkerSettings, version: str | None) -> "Manifest":
    catalog, site = store.catalog, _leader(store, settings)
    manifest = catalog.find(version) if version else catalog.pins.get(site) or catalog.latest(site)
    if version and not manifest:
        raise InputError(f"There is no ensemble {version!r}. See: streamcs models list")
    if not manifest or not manifest.members:
        raise Failure(f"The site {site!r} has no ensemble yet.")
    return manifest


def _pin(store: "Store", manifest: "Manifest") -> None:
    store.members(manifest)  # a pin on members that do not load would silently do nothing
    store.pin(manifest.site, manifest)
    say(f"Pinned {manifest.version}. To follow the trainer again: streamcs models resume")
