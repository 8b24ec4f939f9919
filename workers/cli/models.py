"""`streamcs models`: these act on running scorers, through the models topic or a state."""

import json
import time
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
from .flags import AsJson, OfState, connected, with_settings
from .terminal import say, show_table

if TYPE_CHECKING:
    from ..models.catalog import Manifest
    from ..models.of_state import StateModels
    from ..models.store import Store

    Models = Store | StateModels

app = typer.Typer(help="See, pin, roll back, challenge and share ensembles.", no_args_is_help=True)
_SECONDS_TO_TRAIN = 120

Version = Annotated[str | None, typer.Argument(help="As `models list` shows it. Default: the one in use.")]


@app.command("list")
@with_settings("Kafka")
def list_models(settings: WorkerSettings, as_json: AsJson = False, state: OfState = None) -> None:
    """List every site's ensembles, oldest first."""
    with _store(settings, state) as (store, _):
        catalog = store.catalog
    ensembles: list[dict[str, Any]] = []
    for site in sorted(catalog.manifests):
        pinned = catalog.pins.get(site)
        for version, manifest in catalog.versions(site).items():
            trained_at = datetime.fromtimestamp(manifest.trained_at, UTC)
            ensembles.append(
                {
                    "version": version,
                    "trained_at": trained_at.isoformat(timespec="seconds"),
                    "members": list(manifest.members),
                    "latest": manifest == catalog.latest(site),
                    "pinned": pinned is not None and pinned.version == version,
                }
            )
    if as_json:
        print(json.dumps(ensembles))
    elif not ensembles:
        say("There is no ensemble yet.")
    else:
        rows = []
        for ensemble in ensembles:
            marks = ", ".join(mark for mark in ("latest", "pinned") if ensemble[mark])
            rows.append((ensemble["version"], ensemble["trained_at"], marks, len(ensemble["members"])))
        show_table(("Version", "Trained", "", "Members"), rows, left=3)


@app.command()
@with_settings("Kafka")
def show(settings: WorkerSettings, version: Version = None, state: OfState = None) -> None:
    """Show an ensemble's members, and the features that they split on most."""
    with _store(settings, state) as (store, site):
        manifest = _find(store, site, version)
        members = store.members(manifest)
    say(f"{manifest.version}, for the features {manifest.fingerprint}, after {manifest.chunks:,} chunks.")
    rows = []
    for name, member in members.items():
        header = member.header
        split_inputs = member.input[member.input >= 0].tolist()
        splits = Counter(header.inputs[index].feature for index in split_inputs)
        most_used = ", ".join(feature for feature, _ in splits.most_common(3))
        figures = (header.rows, header.frauds, len(member.roots), len(member.packed))
        rows.append((name, most_used, *(f"{figure:,}" for figure in figures)))
    show_table(("Member", "Splits most on", "Rows", "Frauds", "Trees", "Bytes"), rows, left=2)


@app.command()
@with_settings("Kafka")
def train(settings: WorkerSettings, state: OfState = None) -> None:
    """Have the trainer make a member now, of all that it has read."""
    with _store(settings, state) as (store, site):
        before = store.catalog.versions(site)
        store.set_request(site, is_wanted=True)
        deadline = time.monotonic() + _SECONDS_TO_TRAIN
        while site in store.catalog.requests:
            if time.monotonic() > deadline:
                raise Failure("No trainer has answered yet. The request stands until one does.")
            time.sleep(0.2)
            store.refresh()
        new = [version for version in store.catalog.versions(site) if version not in before]
    if not new:
        raise Failure("There is no new member: too little is new, or the gate held it back.")
    say(f"Trained {new[-1]}.")


@app.command()
@with_settings("Kafka")
def pin(settings: WorkerSettings, version: Version = None, state: OfState = None) -> None:
    """Hold scorers on one ensemble. The trainer goes on."""
    with _store(settings, state) as (store, site):
        _pin(store, _find(store, site, version))


@app.command()
@with_settings("Kafka")
def rollback(settings: WorkerSettings, state: OfState = None) -> None:
    """Pin the ensemble before the one in use."""
    with _store(settings, state) as (store, site):
        current = _find(store, site, None)
        versions = store.catalog.versions(_champion(store, site))
        position = list(versions).index(current.version)
        if position == 0:
            raise Failure(f"There is no ensemble before {current.version}.")
        _pin(store, list(versions.values())[position - 1])


@app.command()
@with_settings("Kafka")
def resume(settings: WorkerSettings, state: OfState = None) -> None:
    """Remove the pin, so that scorers follow the trainer again."""
    with _store(settings, state) as (store, site):
        site = _champion(store, site)
        store.pin(site, None)
    say(f"Scorers follow the latest ensemble of the site {site!r}.")


@app.command()
@with_settings("Kafka")
def export(settings: WorkerSettings, file: Path, version: Version = None, state: OfState = None) -> None:
    """Write an ensemble to a file, for another site."""
    from ..models.bundle import pack_bundle

    with _store(settings, state) as (store, site):
        manifest = _find(store, site, version)
        file.write_bytes(pack_bundle(manifest, store.members(manifest)))
    say(f"Wrote {manifest.version} to {file}.")


@app.command("import")
@with_settings("Kafka")
def import_(
    settings: WorkerSettings, file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)]
) -> None:
    """Publish another site's exported ensemble here."""
    from ..models.bundle import import_bundle

    with connected(settings) as cluster:
        manifest = import_bundle(cluster, file.read_bytes())
    say(f"Imported {manifest.version}. Scorers use it if trusted_sites holds {manifest.site!r}.")


@contextmanager
def _store(settings: WorkerSettings, state: Path | None) -> Iterator[tuple["Models", str]]:
    """The ensembles, and the name of this site among them."""
    if state:
        from ..models.of_state import StateModels

        models = StateModels(state, settings.hash_key)
        yield models, models.site
        return
    from ..models.store import Store

    with connected(settings) as cluster:
        store = Store(cluster)
        store.refresh()
        yield store, settings.site


def _champion(store: "Models", site: str) -> str:
    """The site whose ensemble raises the alerts."""
    return store.catalog.challenge(site).champion


def _find(store: "Models", site: str, version: str | None) -> "Manifest":
    """The ensemble of this version, or else the one in use."""
    if version:
        manifest = store.catalog.find(version)
        if not manifest:
            raise InputError(f"There is no ensemble {version!r}. See: streamcs models list")
        return manifest
    site = _champion(store, site)
    manifest = store.catalog.in_use(site)
    if not manifest:
        raise Failure(f"The site {site!r} has no ensemble yet.")
    return manifest


def _pin(store: "Models", manifest: "Manifest") -> None:
    store.members(manifest)  # a pin on members that do not load would silently do nothing
    store.pin(manifest.site, manifest)
    say(f"Pinned {manifest.version}. To follow the trainer again: streamcs models resume")
