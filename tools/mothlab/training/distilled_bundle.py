"""Trains the network of a recipe, and converts it to an int8 bundle."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from mothlab.datasets.crop_recipe import CropRecipe, RecipeData
from mothlab.datasets.moth_augmentation import Sprite, synthesise_crop
from mothlab.networks.backbones import BACKBONES, Weights
from mothlab.training.calibration import fit_calibration
from mothlab.training.heads import fit_head
from mothtrap.inference.bundle import Bundle, Manifest
from mothtrap.inference.crop_classifier import run_passes
from mothtrap.inference.heads import Head
from mothtrap.inference.identification import RankCalibration
from mothtrap.inference.interpreter import Network
from mothtrap.inference.preprocessing import prepare_crop
from mothtrap.inference.region import REGIONS
from mothtrap.inference.taxonomy import RANKS
from mothtrap.io.progress import track_progress

_HEAD_DIMENSION_COUNT, _HEAD_PASS_COUNT = 288, 6
_RANGE_SAMPLE_COUNT = 128
_ORDER_CALIBRATION = RankCalibration(20.0, 0.5, threshold=0.6)


class TrainedStudent(NamedTuple):
    """A student's weights under timm's names, with its linear layer as `classifier`, and its head."""

    weights: Weights
    head: Head


def train_recipe(recipe: CropRecipe, data: RecipeData, report: Callable[[str], None]) -> TrainedStudent:
    """Train the teacher and the student of `recipe` in PyTorch, and fit the head of a moth network."""
    from mothlab.training import distillation

    crops = data.training_set
    sampler = distillation.BatchSampler(crops, recipe.input.size_px, recipe.batch_size, recipe.augmentation)
    teacher = None
    if recipe.teacher:
        distillation.cut_out_photos(recipe.teacher, sampler)
        teacher = distillation.train_teacher(
            recipe.teacher, recipe.teacher_size_px, sampler, 60 * recipe.teacher_minutes, report
        )
    name = BACKBONES[recipe.student][0].removeprefix("timm/")
    student = distillation.train_student(name, teacher, sampler, 60 * recipe.student_minutes, report)
    tensors = student.backbone.state_dict() | student.linear.state_dict(prefix="classifier.")
    weights = {name: tensor.float().cpu().contiguous().numpy() for name, tensor in tensors.items()}
    if recipe.kind == "orders":
        return TrainedStudent(weights, Head.create_empty())
    is_labelled = (crops.targets.sum(axis=1) == 1) & ~crops.is_held_out
    passes = [
        distillation.embed_crops(student, sampler, is_labelled, augment=index > 0) for index in range(_HEAD_PASS_COUNT)
    ]
    first_decoy = sum(label.role == "insect" for label in data.labels)
    classes = crops.targets[is_labelled].argmax(axis=1)
    return TrainedStudent(weights, fit_head(np.concatenate(passes), classes, first_decoy, _HEAD_DIMENSION_COUNT))


def convert_student(
    name: str, recipe: CropRecipe, data: RecipeData, student: TrainedStudent
) -> tuple[Bundle, list[bool]]:
    """Return the int8 bundle without a card, and whether its top label is the float network's on held-out crops."""
    from mothlab.networks.mobilenet import build_equivalent_network
    from mothlab.training.conversion import TrainedNetwork

    crops, settings, rng = data.training_set, recipe.input, np.random.default_rng(0)
    indices = rng.choice(len(crops.images), _RANGE_SAMPLE_COUNT, p=crops.weights / crops.weights.sum())
    samples = [{"image": prepare_crop(crops.images[index], settings)} for index in indices]
    offsets = np.array([recipe.logit_offsets.get(label.name, 0) for label in data.labels], np.float32)
    weights = {**student.weights, "classifier.bias": student.weights["classifier.bias"] + offsets}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "network.keras"
        build_equivalent_network(weights, with_classifier=recipe.kind == "orders").save(path)
        trained = TrainedNetwork(path, samples[0])
        tflite, float_network = trained.to_int8(samples), Network(trained.to_float32())
    network, head = Network(tflite), student.head
    held_out = np.flatnonzero(crops.is_held_out & (crops.targets.sum(axis=1) == 1))
    compared = [{"image": prepare_crop(crops.images[index], settings)} for index in held_out] or samples

    def get_top_label(output: np.ndarray) -> int:
        return int((output if recipe.kind == "orders" else head.compute_similarities(output[None])).argmax())

    agreement = [get_top_label(network(inputs)) == get_top_label(float_network(inputs)) for inputs in compared]
    calibration = dict.fromkeys(RANKS, _ORDER_CALIBRATION)
    if recipe.kind == "moths":
        held_out = np.array(
            [index for index in held_out if data.labels[crops.targets[index].argmax()].role == "insect"]
        )
        sprites = [Sprite.from_image(crops.images[index]) for index in held_out]
        views = [sprite.image for sprite in sprites]
        views += [synthesise_crop(sprite, sprite, (), settings.size_px, rng) for sprite in sprites]
        outputs = [run_passes(network, view, settings) for view in track_progress(views, "Calibrating")]
        similarities = np.stack([head.compute_similarities(output[None]) for output in outputs])
        calibration = fit_calibration(similarities, np.tile(crops.targets[held_out].argmax(axis=1), 2), data.labels)
    manifest = Manifest(
        kind=recipe.kind,
        name=name,
        input=msgspec.to_builtins(settings),
        calibration=calibration,
        labels=data.labels,
        logit_count=len(data.labels) * (recipe.kind == "orders"),
        held_out=data.held_out,
        region=REGIONS[recipe.region] if recipe.region else None,
        is_gated=recipe.kind == "moths",
    )
    return Bundle(manifest, tflite, head, card=""), agreement
