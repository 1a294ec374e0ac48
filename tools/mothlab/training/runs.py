"""The directory of a training run: its settings, its checkpoint and its final network."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from mothlab.datasets.examples import Example, Split, collect_labels, shuffle_by_hash, split_examples
from mothlab.training.model_task import ModelTask, create_task
from mothtrap.errors import InputError
from mothtrap.inference.bundle import HeldOut, Kind
from mothtrap.io.atomic_write import write_atomically

RUN_VERSION = 1
RUN_FILE, CHECKPOINT_FILE, NETWORK_FILE, HISTORY_FILE = "run.json", "checkpoint.npz", "network.keras", "history.csv"


class Run(Struct, frozen=True, kw_only=True):
    """The content of `run.json`."""

    version: int = RUN_VERSION
    kind: Kind
    data: str
    sheets: tuple[str, ...] = ()
    input: dict[str, Any]
    architecture: str
    hyperparameters: dict[str, Any] = msgspec.field(default_factory=dict, name="choices")
    start_from: str | None = None
    epochs: int
    learning_rate: float | None = None
    mix: bool = False
    seed: int
    leave_out: int = 0
    held_out: HeldOut

    def create_task(self) -> ModelTask:
        """Return the task with this run's settings."""
        return create_task(self.kind, self.input, [Path(sheet) for sheet in self.sheets])

    def split_dataset(self, task: ModelTask, examples: list[Example]) -> Split:
        """Split `examples`, remove the left-out classes and add the synthetic examples."""
        species = [label.name for label in collect_labels(examples) if label.species]
        if self.leave_out and self.leave_out > len(species) - 2:
            raise InputError(f"Cannot leave out {self.leave_out} species: the data has only {len(species)}.")
        left_out = set(shuffle_by_hash(species, self.seed)[: self.leave_out])
        split = split_examples((example for example in examples if example.label.name not in left_out), self.held_out)
        if missing := {example.label.name for example in split.validation} - {e.label.name for e in split.training}:
            raise InputError(
                f"All examples of {', '.join(sorted(missing))} are held out, and none is left to learn from."
            )
        if not split.validation:
            raise InputError(
                "The data has no examples from the dates or individuals that were held out for validation."
            )
        split.training.extend(task.create_synthetic_examples(split.training))
        return split


def read_run(directory: Path) -> Run:
    """Read `run.json`. Raise `InputError` if it is corrupt or of a newer version."""
    try:
        run = msgspec.json.decode((directory / RUN_FILE).read_bytes(), type=Run)
    except msgspec.DecodeError as error:
        raise InputError(f"{directory / RUN_FILE} is damaged, or from a newer mothlab: {error}") from error
    if run.version > RUN_VERSION:
        raise InputError(f"{directory} is a run of version {run.version}, which needs a newer mothlab.")
    return run


def start_run(run: Run, directory: Path) -> None:
    """Create or resume a run. Raise `InputError` if `directory` holds a run with other settings."""
    if (directory / RUN_FILE).exists():
        earlier = read_run(directory)
        if changed := [field for field in Run.__struct_fields__ if getattr(earlier, field) != getattr(run, field)]:
            raise InputError(
                f"{directory} holds a run with other settings ({', '.join(changed)}). Choose a new directory."
            )
        return
    with write_atomically(directory / RUN_FILE) as temp_path:
        temp_path.write_bytes(msgspec.json.format(msgspec.json.encode(run)))
