"""The `mothlab teach` command."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import get_args

import click
import msgspec

from mothlab.training.few_shot import add_prototypes, find_misspellings, summarise_confusions
from mothlab.training.model_task import create_task
from mothtrap.errors import InputError
from mothtrap.inference.bundle import (
    MANIFEST_FILE,
    Bundle,
    TeachableKind,
    check_replaceable,
    get_shipped_bundle_path,
    read_bundle,
    write_bundle,
)
from mothtrap.io.file_lock import acquire_lock
from mothtrap.io.progress import track_progress

_MAX_PRINTED_CLASSES = 20


@click.command()
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="BUNDLE", help="The new bundle.")
@click.option(
    "--model", type=click.Path(path_type=Path), metavar="BUNDLE", help="A bundle to use instead of the shipped one."
)
@click.option("--kind", type=click.Choice(get_args(TeachableKind)), default="moths", help="Selects the shipped bundle.")
@click.option("--new-name", "new_names", multiple=True, metavar="NAME", help="Accept NAME although it looks misspelt.")
def command(data: Path, out: Path, model: Path | None, kind: TeachableKind, new_names: tuple[str, ...]) -> None:
    """Add or correct classes from DATA: a directory per class, a labels CSV, or a trap's results with reviewed visits.

    Five examples of a class are a good start. It takes seconds and needs no TensorFlow.
    """
    parent = out.resolve().parent
    parent.mkdir(parents=True, exist_ok=True)
    manifest_before = _read_manifest_bytes(out)
    # Writing replaces the bundle's directory, so the lock is on its parent.
    with acquire_lock(parent):
        check_replaceable(out)
        is_update = model is not None and model.resolve() == out.resolve()
        if not is_update and (manifest := _read_manifest_bytes(out)) and (model is None or manifest != manifest_before):
            raise InputError(
                f"{out} already holds a bundle. To teach it more, add --model {out}; or choose a new directory."
            )
        written = write_bundle(_teach_bundle(read_bundle(model or get_shipped_bundle_path(kind)), data, new_names), out)
    click.echo(f"Wrote {written.version} to {out}.")


def _read_manifest_bytes(directory: Path) -> bytes | None:
    try:
        return (directory / MANIFEST_FILE).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None


def _teach_bundle(bundle: Bundle, data: Path, new_names: tuple[str, ...]) -> Bundle:
    manifest = bundle.manifest
    task = create_task(manifest.kind, manifest.input)
    examples = task.read_examples(data, manifest.labels)
    accepted = {name.casefold() for name in new_names}
    checked = [example for example in examples if example.label.name.casefold() not in accepted]
    if corrections := find_misspellings(manifest.labels, checked):
        questions = (f"{name!r} is not a known name. Did you mean {other}?" for name, other in corrections.items())
        raise InputError("\n".join([*questions, "Nothing was taught. Correct each name, or keep it with --new-name."]))
    network = bundle.open_network()
    views = [task.embed_example(network, example) for example in track_progress(examples, "Embedding")]
    taught = add_prototypes(bundle, examples, views)
    if (
        manifest.trained_on_simulation
        and not task.is_simulated
        and any(item.label.role == "insect" for item in examples)
    ):
        taught = replace(taught, manifest=msgspec.structs.replace(taught.manifest, taught_on_real_data=True))
    known_names = {label.name for label in manifest.labels}
    lines = [
        f"{'Corrected' if label.name in known_names else 'Added'} {label.name} from {count} example{'s' * (count > 1)}."
        for label, count in Counter(example.label for example in examples).items()
    ]
    click.echo("\n".join(lines[:_MAX_PRINTED_CLASSES]))
    if len(lines) > _MAX_PRINTED_CLASSES:
        click.echo(f"The card lists {len(lines) - _MAX_PRINTED_CLASSES} more classes.")
    for warning in summarise_confusions(taught, examples, views):
        click.echo(warning, err=True)
    changes = "".join(f"- {line}\n" for line in lines)
    section = f"## Taught after {bundle.version}\n\n{changes}\nThe figures above were measured before this.\n"
    return replace(taught, card=f"{bundle.card}\n{section}")
