"""The data of a detector's training run: its validation split and the sources of its scenes."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mothlab.datasets.box_annotations import LabelledFrame
from mothlab.datasets.detector_scenes import Background, Scene, SceneSources, draw_cutouts
from mothlab.datasets.files import list_visible_files
from mothlab.datasets.insect_cutouts import Cutout, cut_out_insect, cut_out_labelled_insects
from mothlab.training.runs import Run
from mothtrap.errors import InputError
from mothtrap.inference.bundle import HeldOut
from mothtrap.io.images import IMAGE_SUFFIXES, ImageFile, read_image
from mothtrap.io.progress import track_progress

MAX_TRAINING_FRAMES = 400
"""Each frame takes about 12 MB of memory."""

_DECODE_SIDE_PX = 1920
_DRAWN_MARK_COUNT = 200


def hold_out_frames(frames: Sequence[LabelledFrame], validation_fraction: float) -> HeldOut:
    """Hold out the last frames by name. A random choice would put one resting moth on both sides of the split."""
    validation_count = max(round(validation_fraction * len(frames)), 1) if len(frames) > 1 else 0
    names = [frame.name for frame in frames]
    if len(names) - validation_count > MAX_TRAINING_FRAMES:
        raise InputError(
            f"The data has {len(names)} frames, and the limit for training is {MAX_TRAINING_FRAMES}. "
            "Keep frames that differ: consecutive ones add little."
        )
    fingerprint = hashlib.sha256(b"".join(frame.boxes.tobytes() for frame in frames)).hexdigest()[:16]
    return HeldOut(fingerprint, tuple(names[len(names) - validation_count :]), ())


def load_scene_sources(run: Run, frames: Sequence[LabelledFrame]) -> SceneSources:
    """Load the training frames, empty sheets and insect photos of `run`. Each directory of frames is one group."""
    no_boxes = np.empty((0, 4), np.float32)
    frames = [frame for frame in frames if frame.name not in run.held_out.validation]
    frames += [LabelledFrame(Path(sheet), sheet, no_boxes, no_boxes) for sheet in run.sheets]
    groups: dict[Path, list[Background]] = {}
    frame_cutouts: list[Cutout] = []
    for frame in track_progress(frames, "Loading frames"):
        file = ImageFile(frame.path)
        image = file.decode(_DECODE_SIDE_PX)
        scale = image.shape[1] / file.size[0]
        scene = Scene(image, frame.boxes * scale, frame.ignored_boxes * scale)
        groups.setdefault(frame.path.parent, []).append(Background(scene))
        frame_cutouts += cut_out_labelled_insects(*scene)
    insect_groups = [frame_cutouts, *(_cut_out_photos(Path(directory)) for directory in run.input["insects"])]
    drawn_insects, marks = draw_cutouts(np.random.default_rng(run.seed), _DRAWN_MARK_COUNT)
    return SceneSources(list(groups.values()), [group for group in insect_groups if group], drawn_insects, marks)


def _cut_out_photos(directory: Path) -> list[Cutout]:
    paths = list_visible_files(directory, IMAGE_SUFFIXES)
    cutouts = [cutout for path in track_progress(paths, "Cutting out") if (cutout := cut_out_insect(read_image(path)))]
    if not cutouts:
        raise InputError(f"None of the {len(paths)} images in {directory} shows one insect on a plain background.")
    return cutouts
