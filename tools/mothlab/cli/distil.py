"""The `mothlab distil` command."""

from dataclasses import replace
from pathlib import Path

import click

from mothlab.datasets.crop_recipe import load_recipe_data, read_recipe
from mothlab.evaluation.classification import Proportion
from mothlab.training.distilled_bundle import convert_student, train_recipe
from mothlab.training.model_card import create_recipe_card
from mothtrap.errors import InputError
from mothtrap.inference.bundle import check_replaceable, write_bundle

_MIN_AGREEMENT = 0.9


@click.command()
@click.argument("recipe_path", metavar="RECIPE", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--data",
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The directory that the recipe's tables are relative to.",
)
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="BUNDLE", help="The new bundle.")
@click.option("--fold", nargs=2, type=click.IntRange(1), metavar="K N", help="Hold out fold K of N of the dates.")
def command(recipe_path: Path, data: Path, out: Path, fold: tuple[int, int] | None) -> None:
    """Train the order or moth network of the TOML file RECIPE in PyTorch, and write its int8 bundle."""
    check_replaceable(out)
    if fold and not fold[0] <= fold[1] > 1:
        raise InputError(f"--fold {fold[0]} {fold[1]}: N must be at least 2, and K at most N.")
    recipe, name = read_recipe(recipe_path), out.resolve().name
    recipe_data = load_recipe_data(recipe, recipe_path.parent, data, fold and (fold[0] - 1, fold[1]))
    bundle, outcomes = convert_student(name, recipe, recipe_data, train_recipe(recipe, recipe_data, click.echo))
    agreement = Proportion.from_outcomes(outcomes)
    written = write_bundle(replace(bundle, card=create_recipe_card(name, recipe, recipe_data, agreement)), out)
    click.echo(f"Wrote {written.version} to {out}. int8 agrees with float on {agreement}.")
    if agreement.value < _MIN_AGREEMENT:
        raise InputError(f"That is under {_MIN_AGREEMENT:.0%}, so do not deploy it. Raise student_minutes.")
