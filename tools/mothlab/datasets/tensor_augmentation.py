"""Augments batches of crops in PyTorch, so that photos and crops of one trap resemble the crops of any trap."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from mothlab.datasets.training_set import AugmentationSettings

SHEET_GREY = 190 / 255
_CAMERAS_PER_BATCH = 6
_CLEAN_PROBABILITY = 0.2


def augment_batch(images: Tensor, zooms: Tensor, size_px: int, settings: AugmentationSettings) -> Tensor:
    """Return a random trap view of each of `images` (N, 3, H, W; 0 to 1), `size_px` square."""
    sheet = estimate_sheet_colours(images)
    views = _warp(images - sheet, zooms, size_px, settings) + sheet
    strength = settings.colour_strength * torch.where(_draw_mask(views, _CLEAN_PROBABILITY), 0.25, 1.0)
    # Colours are varied as ratios to the sheet, as a change of camera or lamp varies them.
    sheet = sheet.clamp(min=0.35)
    ratios = _jitter_colour((views / sheet).clamp(min=0.004), strength)
    ratios = _add_surroundings(ratios, strength)
    sheet = torch.where(_draw_mask(views, 0.5), sheet, SHEET_GREY)
    views = ratios * sheet * torch.exp(strength * (_draw_normal(views, 0.1) + _draw_normal(views, 0.035, 3)))
    return torch.cat([_simulate_camera(chunk, settings) for chunk in views.clamp(0, 1).chunk(_CAMERAS_PER_BATCH)])


def estimate_sheet_colours(images: Tensor) -> Tensor:
    """Return the median border colour of each image, with the shape (N, 3, 1, 1)."""
    edges = images[:, :, 1, ::4], images[:, :, -2, ::4], images[:, :, ::4, 1], images[:, :, ::4, -2]
    return torch.cat(edges, dim=2).median(dim=2).values[..., None, None]


def resize_batch(images: Tensor, size_px: int) -> Tensor:
    """Resize square `images` bilinearly, with antialiasing below 70% of their size."""
    return functional.interpolate(images, size_px, mode="bilinear", antialias=size_px < 0.7 * images.shape[-1])


def _draw_uniform(batch: Tensor, low: float, high: float) -> Tensor:
    return low + (high - low) * torch.rand(len(batch), 1, 1, 1, device=batch.device)


def _draw_normal(batch: Tensor, deviation: float, channel_count: int = 1) -> Tensor:
    return deviation * torch.randn(len(batch), channel_count, 1, 1, device=batch.device)


def _draw_mask(batch: Tensor, probability: float) -> Tensor:
    return _draw_uniform(batch, 0, 1) < probability


def _draw_scalar(low: float, high: float) -> float:
    """Return a log-uniform value, drawn on the CPU so that the GPU queue is not synchronised."""
    return float(low * (high / low) ** torch.rand(()).item())


def _draw_noise(batch: Tensor, cell_count: int) -> Tensor:
    return resize_batch(torch.randn(len(batch), 1, cell_count, cell_count, device=batch.device), batch.shape[-1])


def _warp(images: Tensor, zooms: Tensor, size_px: int, settings: AugmentationSettings) -> Tensor:
    right_angle = _draw_uniform(images, 0, 4).floor() * math.pi / 2 + _draw_normal(images, 0.12)
    angle = torch.where(_draw_mask(images, 0.4), right_angle, _draw_uniform(images, 0, 2 * math.pi))
    log_range = math.log(settings.min_zoom), math.log(settings.max_zoom)
    log_zoom = torch.where(_draw_mask(images, 0.3), _draw_normal(images, 0.06), _draw_uniform(images, *log_range))
    scale_x, scale_y = (torch.exp(_draw_normal(images, 0.04) - log_zoom) / zooms.view(-1, 1, 1, 1) for _ in "xy")
    mirror = torch.where(_draw_mask(images, 0.5), -1.0, 1.0)
    rows = (
        (mirror * scale_x * angle.cos(), -mirror * scale_x * angle.sin(), _draw_normal(images, 0.05)),
        (scale_y * angle.sin(), scale_y * angle.cos(), _draw_normal(images, 0.05)),
    )
    transform = torch.cat([entry for row in rows for entry in row], dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(transform, [len(images), 3, size_px, size_px], align_corners=False)
    return functional.grid_sample(images, grid, align_corners=False)


def _jitter_colour(ratios: Tensor, strength: Tensor) -> Tensor:
    """Jitter saturation, hue, gamma and haze, biased towards the paler insects of a trap that exposes for its sheet."""
    logs = ratios.log()
    luminance = logs.mean(dim=1, keepdim=True)
    chroma = logs - luminance
    chroma = chroma + strength * _draw_normal(ratios, 0.1) * (chroma.roll(1, 1) - chroma.roll(-1, 1))
    saturation = torch.exp(strength * (_draw_normal(ratios, 0.3) - 0.05))
    gamma = torch.exp(strength * (_draw_normal(ratios, 0.3) - 0.08 + _draw_normal(ratios, 0.06, 3)))
    haze = strength * _draw_uniform(ratios, -0.1, 0.16)
    return haze + (1 - haze) * torch.exp(gamma * (luminance + saturation * chroma))


def _add_surroundings(ratios: Tensor, strength: Tensor) -> Tensor:
    """Add a shadow, a neighbour, the sheet's texture and border, and the padding of a crop that is not square."""
    size = ratios.shape[-1]
    darkness = (1 - ratios.mean(dim=1, keepdim=True)).clamp(0, 0.5) * 2
    shadow = resize_batch(functional.adaptive_avg_pool2d(darkness, 16), size).roll(size // 20, 3)
    ratios = ratios * (1 - shadow * (1 - darkness) * _draw_uniform(ratios, -0.8, 0.5).clamp(min=0))
    steps = torch.linspace(-1, 1, size, device=ratios.device)
    x, y = steps.view(1, 1, 1, -1), steps.view(1, 1, -1, 1)
    shift = round(size * _draw_scalar(0.55, 0.75))
    neighbour = functional.pad(ratios.roll(1, 0)[..., :-shift], (shift, 0), value=1.0).clamp(max=1)
    neighbour = neighbour.rot90(int(torch.randint(4, ())), (2, 3))
    ratios = ratios * torch.where(_draw_mask(ratios, 0.12), 1 + (neighbour - 1) * (1 - darkness), 1.0)
    grain = _draw_noise(ratios, max(round(size * _draw_scalar(0.15, 0.7)), 2)) * _draw_uniform(ratios, 0, 1) ** 2
    texture = strength * (0.1 * grain * (1 - 0.7 * darkness) + _draw_noise(ratios, 3) * _draw_uniform(ratios, 0, 0.08))
    distance = x * _draw_normal(ratios, 1).sign() - _draw_uniform(ratios, 0.6, 0.95)
    texture = texture - (distance * 20).clamp(0, 0.8) * _draw_mask(ratios, 0.04)
    is_inside = torch.where(_draw_mask(ratios, 0.5), x, y).abs() < _draw_uniform(ratios, 0.45, 1.4)
    return ratios * (1 + texture * is_inside)


def _blur(images: Tensor, sigma: float) -> Tensor:
    kernel = torch.exp(-0.5 * (torch.arange(-3, 4, device=images.device) / sigma) ** 2)
    kernel = (kernel / kernel.sum()).view(1, 1, 1, 7).expand(3, 1, 1, 7)
    rows = functional.conv2d(functional.pad(images, (3, 3, 3, 3), mode="replicate"), kernel, groups=3)
    return functional.conv2d(rows, kernel.transpose(2, 3), groups=3)


def _simulate_camera(images: Tensor, settings: AugmentationSettings) -> Tensor:
    """Apply one camera's resolution, defocus, noise, chroma subsampling and sharpening."""
    size = images.shape[-1]
    if torch.rand(()) < _CLEAN_PROBABILITY:
        return images
    # Few distinct sizes, because cuDNN plans each new shape.
    resolution = min(8 * round(_draw_scalar(settings.min_resolution_px, 1.5 * size) / 8), size)
    small = _blur(resize_batch(images, resolution), _draw_scalar(0.3, 1.0))
    small = small + torch.randn_like(small) * _draw_uniform(images, 0, 0.16) ** 2
    luminance = small.mean(dim=1, keepdim=True)
    small = luminance + _blur(small - luminance, _draw_scalar(0.5, 1.5))
    sharpening = _draw_uniform(images, 0, 1.9) ** 2 * _draw_mask(images, 0.45)
    small = small + sharpening * (small - _blur(small, _draw_scalar(0.8, 2.0))).mean(dim=1, keepdim=True)
    return resize_batch(small.clamp(0, 1), size)
