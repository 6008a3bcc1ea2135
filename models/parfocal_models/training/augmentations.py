"""Random changes to a batch of RGB images in 0-1, each image its own, computed wherever the batch is."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_RGB_TO_YIQ = ((0.299, 0.587, 0.114), (0.596, -0.274, -0.322), (0.211, -0.523, 0.312))


def turned(images: Tensor) -> Tensor:
    """Any of the eight flips and quarter turns: tissue has no up."""
    for axis in (2, 3):
        images = torch.where(_chance(images, 0.5), images.flip(axis), images)
    return torch.where(_chance(images, 0.5), images.transpose(2, 3), images)


def recoloured(images: Tensor, strength: float) -> Tensor:
    """At strength 1, BYOL's changes of brightness, contrast, saturation and hue, to four images in five."""

    def around_one(reach: float) -> Tensor:
        return 1 + strength * _uniform(images, -reach, reach)

    to_yiq = images.new_tensor(_RGB_TO_YIQ)
    luma, in_phase, quadrature = _mixed(to_yiq, images * around_one(0.4)).chunk(3, dim=1)
    mean, contrast = luma.mean((2, 3), keepdim=True), around_one(0.4)
    angle, saturation = strength * _uniform(images, -0.1, 0.1) * 2 * math.pi, contrast * around_one(0.2)
    cos, sin = saturation * angle.cos(), saturation * angle.sin()
    planes = [mean + contrast * (luma - mean), cos * in_phase - sin * quadrature, sin * in_phase + cos * quadrature]
    return torch.where(_chance(images, 0.8), _mixed(to_yiq.inverse(), torch.cat(planes, 1)).clamp(0, 1), images)


def byol_views(images: Tensor) -> tuple[Tensor, Tensor]:
    def view(blur_chance: float, solarise_chance: float) -> Tensor:
        changed = recoloured(turned(_cropped(images)), 1)
        changed = torch.where(_chance(images, 0.2), _mixed(images.new_tensor(_RGB_TO_YIQ[:1]), changed), changed)
        changed = torch.where(_chance(images, blur_chance), _blurred(changed), changed)
        return torch.where(_chance(images, solarise_chance) & (changed > 0.5), 1 - changed, changed)

    return view(1, 0), view(0.1, 0.2)


def _cropped(images: Tensor) -> Tensor:
    """Zooms in by a quarter at most: any more would erase the magnification that is being modelled."""
    side = _uniform(images, 0.8, 1).view(-1, 1, 1)
    shift = (1 - side) * (2 * torch.rand(len(images), 2, 1, device=images.device) - 1)
    affine = torch.cat([side * torch.eye(2, device=images.device), shift], dim=2)
    with torch.autocast(images.device.type, enabled=False):
        grid = functional.affine_grid(affine, list(images.shape), align_corners=False)
        return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _blurred(images: Tensor) -> Tensor:
    offsets = torch.arange(-5, 6, device=images.device)
    kernels = (-((offsets / _uniform(images, 0.1, 2)) ** 2) / 2).softmax(3).repeat_interleave(3, dim=0)
    planes = functional.pad(images.reshape(1, -1, *images.shape[2:]), (5, 5, 5, 5), mode="reflect")
    for kernel in (kernels, kernels.transpose(2, 3)):
        planes = functional.conv2d(planes, kernel, groups=len(kernel))
    return planes.reshape(images.shape)


def _mixed(matrix: Tensor, images: Tensor) -> Tensor:
    return torch.einsum("oc,nchw->nohw", matrix, images)


def _uniform(images: Tensor, low: float, high: float) -> Tensor:
    return low + (high - low) * torch.rand(len(images), 1, 1, 1, device=images.device)


def _chance(images: Tensor, probability: float) -> Tensor:
    return _uniform(images, 0, 1) < probability
