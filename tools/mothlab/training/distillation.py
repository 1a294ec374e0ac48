"""Fine-tunes a vision transformer on partial labels, and distils it into a small convolutional network.

Each stage runs for a given wall-clock time, so its result depends on the machine. It uses a GPU if there is one.
"""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import cv2
import numpy as np
import timm
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from mothlab.datasets.tensor_augmentation import augment_batch, resize_batch
from mothlab.datasets.training_set import AugmentationSettings, TrainingSet
from mothlab.training.foreground import cut_out_insects

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")

_STORED_SIZE = 1.125  # as a multiple of the network's input size
_CUT_OUT_PATCH_COUNT = 32
_WARM_UP_FRACTION = 0.05
_TEACHER_RATE, _TEACHER_LAYER_DECAY, _TRAINED_BLOCK_COUNT, _HEAD_RATE = 7e-5, 0.8, 8, 2e-3
_STUDENT_RATE, _WEIGHT_DECAY = 1.5e-3, 0.03
_LABEL_SMOOTHING, _TEMPERATURE, _FEATURE_WEIGHT, _LABEL_WEIGHT, _MIX_PROBABILITY = 0.05, 2.0, 4.0, 0.3, 0.35
_FROZEN_STAGE_COUNT = 3
_REPORT_INTERVAL_S = 15


class Classifier(nn.Module):  # type: ignore[misc]
    """A timm backbone and a linear layer. It takes RGB from 0 to 1, and returns the embedding and the logits."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, backbone: Any, label_count: int, size_px: int) -> None:
        super().__init__()
        self.backbone, self.size_px = backbone, size_px
        self.linear = nn.Linear(backbone.num_features, label_count)
        nn.init.zeros_(self.linear.weight)
        self.register_buffer("mean", torch.tensor(timm.data.IMAGENET_DEFAULT_MEAN).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor(timm.data.IMAGENET_DEFAULT_STD).view(3, 1, 1))
        self.to(DEVICE)

    def normalise(self, images: Tensor, size_px: int) -> Tensor:
        """Return `images` as the backbone's input."""
        images = images if images.shape[-1] == size_px else resize_batch(images, size_px)
        return ((images - self.mean) / self.deviation).contiguous(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the embedding and the logits of each image."""
        with _use_mixed_precision():
            embeddings = self.backbone(self.normalise(images, self.size_px)).float()
        return embeddings, self.linear(embeddings)


class BatchSampler:
    """Holds a training set on `DEVICE`, and draws augmented batches from the crops that are not held out."""

    def __init__(self, data: TrainingSet, size_px: int, batch_size: int, settings: AugmentationSettings) -> None:
        self.size_px, self.batch_size, self._settings = size_px, batch_size, settings
        stored_size = (round(size_px * _STORED_SIZE),) * 2
        pixels = np.stack([cv2.resize(image, stored_size) for image in data.images])
        self.images = torch.from_numpy(pixels).to(DEVICE).permute(0, 3, 1, 2)
        self.targets, self.needs_cut_out = (
            torch.from_numpy(mask).to(DEVICE) for mask in (data.targets, data.needs_cut_out)
        )
        self.weights, self._zooms = (
            torch.from_numpy(values).float().to(DEVICE) for values in (data.weights * ~data.is_held_out, data.zooms)
        )

    def draw_batch(self) -> tuple[Tensor, Tensor]:
        """Return augmented images and their partial labels."""
        indices = torch.multinomial(self.weights, self.batch_size, replacement=True)
        return self.get_images(indices, augment=True), self.targets[indices]

    def get_images(self, indices: Tensor, *, augment: bool) -> Tensor:
        """Return the crops at `indices` as network inputs."""
        images = self.images[indices] / 255
        if augment:
            return augment_batch(images, self._zooms[indices], self.size_px, self._settings)
        return resize_batch(images, self.size_px)


def create_backbone(name: str, **options: Any) -> Any:
    """Return timm's pretrained model `name` without its classifier."""
    return timm.create_model(name, pretrained=True, num_classes=0, **options)


def cut_out_photos(teacher_name: str, sampler: BatchSampler) -> None:
    """Replace the backgrounds of the field photos in `sampler`, using the pretrained teacher's patch features."""
    backbone = create_backbone(teacher_name, dynamic_img_size=True).eval()
    model = Classifier(backbone, 1, _CUT_OUT_PATCH_COUNT * backbone.patch_embed.patch_size[0])

    def extract_patches(images: Tensor) -> Tensor:
        with _use_mixed_precision():
            tokens = backbone.forward_features(model.normalise(images, model.size_px))[:, backbone.num_prefix_tokens :]
        return torch.unflatten(tokens.float(), 1, (_CUT_OUT_PATCH_COUNT, -1))

    with torch.no_grad():
        cut_out_insects(sampler.images, sampler.needs_cut_out, extract_patches)


def train_teacher(
    name: str, size_px: int, sampler: BatchSampler, duration_s: float, report: Callable[[str], None]
) -> Classifier:
    """Fine-tune the last blocks of the vision transformer `name`, with layer-wise learning rate decay."""
    backbone = create_backbone(name, img_size=size_px, drop_path_rate=0.1).requires_grad_(False)
    teacher = Classifier(backbone, sampler.targets.shape[1], size_px)
    groups = [{"params": teacher.linear.parameters(), "lr": _HEAD_RATE}]
    for depth, block in enumerate([backbone.norm, *backbone.blocks[: -_TRAINED_BLOCK_COUNT - 1 : -1]]):
        rate = _TEACHER_RATE * _TEACHER_LAYER_DECAY**depth
        groups.append({"params": block.requires_grad_(True).parameters(), "lr": rate})

    def compute_loss() -> Tensor:
        images, targets = sampler.draw_batch()
        return _compute_label_loss(teacher(images)[1], targets).mean()

    _optimise(groups, compute_loss, duration_s, lambda line: report(f"Teacher: {line}"))
    teacher.eval().requires_grad_(False)
    return teacher


def train_student(
    name: str, teacher: Classifier | None, sampler: BatchSampler, duration_s: float, report: Callable[[str], None]
) -> Classifier:
    """Train the network `name` on the labels, and on the teacher's logits and embedding for the same mixed images."""
    student = Classifier(create_backbone(name), sampler.targets.shape[1], sampler.size_px)
    student.backbone.to(memory_format=torch.channels_last)
    if DEVICE.type == "cpu":  # the first stages take half of the time, and their features transfer unchanged
        for stage in (student.backbone.conv_stem, student.backbone.bn1, *student.backbone.blocks[:_FROZEN_STAGE_COUNT]):
            stage.eval().requires_grad_(False)
    projection = nn.Linear(student.linear.in_features, teacher.linear.in_features if teacher else 1).to(DEVICE)

    def compute_loss() -> Tensor:
        images, targets = sampler.draw_batch()
        is_mixed = torch.rand(len(images), device=DEVICE) < _MIX_PROBABILITY * (teacher is not None)
        fractions = 0.5 * torch.rand(len(images), device=DEVICE) * is_mixed
        images = images.lerp(images.roll(1, 0), fractions.view(-1, 1, 1, 1))
        embeddings, logits = student(images)
        label_loss = (_compute_label_loss(logits, targets) * ~is_mixed).mean()
        if teacher is None:
            return label_loss
        with torch.no_grad():
            teacher_embeddings, teacher_logits = teacher(images)
        soft_targets = (teacher_logits / _TEMPERATURE).softmax(dim=1)
        divergence = functional.kl_div((logits / _TEMPERATURE).log_softmax(dim=1), soft_targets, reduction="batchmean")
        distance = 1 - functional.cosine_similarity(projection(embeddings), teacher_embeddings).mean()
        return _TEMPERATURE**2 * divergence + _FEATURE_WEIGHT * distance + _LABEL_WEIGHT * label_loss

    # The square-root rule scales the rate from the batch size that it was set for.
    rate = _STUDENT_RATE * math.sqrt(sampler.batch_size / 192)
    groups = [{"params": [*student.parameters(), *projection.parameters()], "lr": rate}]
    _optimise(groups, compute_loss, duration_s, lambda line: report(f"Student: {line}"))
    student.eval().requires_grad_(False)
    return student


def embed_crops(
    model: Classifier, sampler: BatchSampler, mask: NDArray[np.bool_], *, augment: bool
) -> NDArray[np.float32]:
    """Return the embedding of each crop of `sampler` that is in `mask`."""
    batches = torch.from_numpy(np.flatnonzero(mask)).to(DEVICE).split(sampler.batch_size)
    with torch.no_grad():
        embeddings = [model(sampler.get_images(indices, augment=augment))[0] for indices in batches]
    return np.asarray(torch.cat(embeddings).cpu())


def _use_mixed_precision() -> torch.autocast:
    return torch.autocast(DEVICE.type, torch.bfloat16, enabled=DEVICE.type == "cuda")


def _compute_label_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the negative log probability of each row's possible labels, with label smoothing."""
    log_probabilities = logits.log_softmax(dim=1)
    likelihood = log_probabilities.masked_fill(~targets, -math.inf).logsumexp(dim=1)
    return -(1 - _LABEL_SMOOTHING) * likelihood - _LABEL_SMOOTHING * log_probabilities.mean(dim=1)


def _optimise(
    groups: list[dict[str, Any]], compute_loss: Callable[[], Tensor], duration_s: float, report: Callable[[str], None]
) -> None:
    optimiser = torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY, fused=True)
    base_rates = [group["lr"] for group in optimiser.param_groups]
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    report_count = 0
    for step, progress in enumerate(_iter_progress(duration_s), 1):
        factor = min(progress / _WARM_UP_FRACTION, (1 + math.cos(math.pi * progress)) / 2)
        for group, rate in zip(optimiser.param_groups, base_rates, strict=True):
            group["lr"] = factor * rate
        optimiser.zero_grad()
        loss = compute_loss()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(parameters, 5.0)
        optimiser.step()
        if progress * duration_s >= (report_count + 1) * max(_REPORT_INTERVAL_S, duration_s / 20):
            report_count += 1
            report(f"{progress:.0%}, step {step}, loss {loss.item():.3f}")


def _iter_progress(duration_s: float) -> Iterator[float]:
    """Yield the elapsed fraction of `duration_s`. The clock starts after the first step, which selects GPU kernels."""
    yield 0.0
    start_s = time.monotonic()
    while (progress := (time.monotonic() - start_s) / duration_s) < 1:
        yield progress
