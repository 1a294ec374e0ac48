"""Cuts insects out of field photos with a linear probe on a vision transformer's patch features."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from mothlab.datasets.tensor_augmentation import SHEET_GREY, estimate_sheet_colours, resize_batch

_PROBE_IMAGE_COUNT, _BATCH_SIZE = 256, 32
_INSECT_CONTRAST, _SHEET_CONTRAST = 0.2, 0.04
_MIN_AREA_FRACTION, _MAX_AREA_FRACTION = 0.015, 0.75
_MARGIN = 1.2
_CUT_OUT_FRACTION = 0.65  # the others keep legs and antennae that a mask loses


def cut_out_insects(images: Tensor, needs_cut_out: Tensor, extract_patches: Callable[[Tensor], Tensor]) -> None:
    """Centre the insect of most marked images on a plain sheet, in place. An image with no plausible mask is kept.

    Args:
        images: uint8, with the shape (N, 3, H, W). The unmarked ones must mostly show an insect on a sheet.
        needs_cut_out: A mask of `images`.
        extract_patches: Maps images from 0 to 1 to features with the shape (N, rows, columns, channels).
    """
    photo_indices, sheet_indices = needs_cut_out.nonzero()[:, 0], (~needs_cut_out).nonzero()[:, 0]
    if not (len(photo_indices) and len(sheet_indices)):
        return
    photos, sheets = (
        images[indices[torch.randperm(len(indices))[:_PROBE_IMAGE_COUNT]]] / 255
        for indices in (photo_indices, sheet_indices)
    )
    probe, bias = _fit_probe(photos, sheets, extract_patches)
    chosen = photo_indices[torch.randperm(len(photo_indices))[: math.ceil(_CUT_OUT_FRACTION * len(photo_indices))]]
    for indices in chosen.split(_BATCH_SIZE):
        batch = images[indices] / 255
        scores = (extract_patches(batch) @ probe + bias)[:, None]
        masks = ((functional.interpolate(scores, batch.shape[-1], mode="bicubic") - 0.4) / 0.2).clamp(0, 1)
        for index, image, mask in zip(indices, batch, masks, strict=True):
            if _MIN_AREA_FRACTION < mask.mean() < _MAX_AREA_FRACTION:
                images[index] = (255 * _centre_on_sheet(image, mask)).byte()


def _fit_probe(photos: Tensor, sheets: Tensor, extract_patches: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """Fit a ridge regression. Dark central patches on sheets are insect; bare sheet and photo borders are not."""
    photo_patches, sheet_patches = (
        torch.cat([extract_patches(batch) for batch in images.split(_BATCH_SIZE)]) for images in (photos, sheets)
    )
    side = sheet_patches.shape[1]
    steps = torch.linspace(-1, 1, side, device=sheets.device).abs()
    radius = torch.maximum(steps[:, None], steps)
    contrast, photo_contrast = (
        functional.adaptive_avg_pool2d((images - estimate_sheet_colours(images)).abs().mean(dim=1), side)
        for images in (sheets, photos)
    )
    insect = sheet_patches[(contrast > _INSECT_CONTRAST) & (radius < 0.6)]
    is_scenery = (radius > 0.85) & (photo_contrast > _SHEET_CONTRAST)
    background = torch.cat([sheet_patches[contrast < _SHEET_CONTRAST][::3], photo_patches[is_scenery]])
    # Equal class weights put the decision boundary at 0.5.
    centre = (insect.mean(dim=0) + background.mean(dim=0)) / 2
    covariance = torch.stack([(rows - centre).T @ (rows - centre) / len(rows) for rows in (insect, background)]).mean(0)
    ridge = 0.05 * covariance.diagonal().mean() * torch.eye(len(centre), device=centre.device)
    probe = torch.linalg.solve(covariance + ridge, (insect.mean(dim=0) - centre) / 2)
    return probe, 0.5 - centre @ probe


def _centre_on_sheet(image: Tensor, mask: Tensor) -> Tensor:
    size = image.shape[-1]
    coordinates = (mask[0] > mask.max() / 2).nonzero().float()
    low, high = coordinates.quantile(0.004, dim=0), coordinates.quantile(0.996, dim=0)
    side = max(round(_MARGIN * float((high - low).max())), size // 4)
    top, left = ((low + high - side) / 2 + size).long().tolist()
    padded = functional.pad((image - SHEET_GREY) * mask, (size,) * 4)
    return (resize_batch(padded[None, :, top : top + side, left : left + side], size)[0] + SHEET_GREY).clamp(0, 1)
