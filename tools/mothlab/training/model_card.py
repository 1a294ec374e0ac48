"""Writes model cards: training data, metrics and limits."""

import re
from collections.abc import Mapping

from mothlab.datasets.crop_recipe import CropRecipe, RecipeData
from mothlab.datasets.examples import Split, collect_labels
from mothlab.training.runs import Run

_LIMITS = {
    "moths": (
        "A species that is not among the labels is sometimes given the name of one that looks like it, and more often "
        "its genus or family. Marks on the sheet and insects that are not moths were learnt from drawings, unless "
        "the data has classes for them. Trap pictures differ from the training pictures: review a sample from each "
        "new site, and teach the model from it."
    ),
    "flights": (
        "A flier that is not among the labels is sometimes given the name of one that flies like it: a hoverfly may "
        "be called a bee or a wasp. The figures here are for single segments, before any check of the wingbeat."
    ),
}


def create_card(
    name: str, run: Run, split: Split, *, credit: str | None, licence: str | None, is_simulated: bool
) -> str:
    """Return the Markdown card of a bundle trained by `run`."""
    real_examples = [example for example in split.training if example.path] or split.training
    held_out = run.held_out
    method = (
        f"{run.architecture}, trained for {run.epochs} epochs with seed {run.seed}" if run.epochs else run.architecture
    )
    if run.start_from:
        method += ", starting from an earlier run"
    class_count = len(collect_labels(real_examples))
    sections = {
        "Model": f"Names {run.kind} in {class_count} classes. Network: {method}, quantised to int8.",
        "Data": (
            f"{len(real_examples)} {'simulated ' if is_simulated else ''}examples for training. "
            f"{len(split.validation)} from {len(held_out.validation)} other dates or individuals calibrate it, "
            f"and {len(split.test)} from {len(held_out.test)} more are kept for the test. `manifest.json` lists both."
        ),
        "Credit": credit or "Not stated.",
        "What the data's licence states": licence or "Not stated.",
        "Limits": ("It has seen simulated data only. " if is_simulated else "") + _LIMITS[run.kind],
    }
    return _format_card(name, sections)


def create_recipe_card(name: str, recipe: CropRecipe, data: RecipeData, agreement: object) -> str:
    """Return the Markdown card of a bundle trained by `recipe`. `agreement` is that of int8 with float."""
    teacher = f", distilled from a fine-tuned {recipe.teacher}" if recipe.teacher else " without a teacher"
    is_held_out, total_weight = data.training_set.is_held_out, sum(source.weight for source in recipe.sources)
    sources = (f"| {source.credit} | {source.weight / total_weight:.0%} |" for source in recipe.sources)
    sections = {
        "Model": (
            f"Classifies {recipe.kind} in {len(data.labels)} classes. Network: timm's {recipe.student} at "
            f"{recipe.input.size_px} px, trained by `mothlab distil` for {recipe.student_minutes:g} minutes{teacher}. "
            f"On held-out crops, int8 gives the float network's top label for {agreement}."
        ),
        "Data": f"{(~is_held_out).sum()} crops for training. {is_held_out.sum()} are held out: see `manifest.json`.",
        "Credit": "\n".join(["| source, and what its licence states | of each batch |", "|---|---|", *sources]),
        "Limits": "Cameras and faunas differ. Review a sample from each new site, and teach the moth model from it.",
    }
    return _format_card(name, sections)


def _format_card(name: str, sections: Mapping[str, str]) -> str:
    return f"# {name}\n" + "".join(f"\n## {title}\n\n{text}\n" for title, text in sections.items())


def replace_section(card: str, title: str, text: str) -> str:
    """Append a section to `card`, removing any section with the same `title`."""
    others = [section for section in re.split(r"(?m)^(?=## )", card) if not section.startswith(f"## {title}\n")]
    return f"{''.join(others).rstrip()}\n\n## {title}\n\n{text}\n"


def format_metrics_table(metrics: Mapping[str, object]) -> str:
    """Return `metrics` as a Markdown table."""
    rows = (f"| {name} | {fraction} |" for name, fraction in metrics.items())
    return "\n".join(["| figure | share (count; 95% interval) |", "|---|---|", *rows])
