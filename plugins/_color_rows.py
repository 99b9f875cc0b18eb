"""torchvision's colour adjustments for a whole batch, where each row has its own amounts and order."""

import itertools
from collections.abc import Sequence

import torch

Change = tuple[str, float]
"""`brightness`, `contrast`, `saturation` or `hue`, and by how much."""


def adjust_rows(pixels: torch.Tensor, changes: Sequence[Sequence[Change]]) -> None:
    """Change `pixels` [B,...,3,H,W] in place. The rows that have the same change at the same turn go together."""
    top = 1.0 if pixels.is_floating_point() else 255.0
    for turn in itertools.zip_longest(*changes):
        for name in sorted({change[0] for change in turn if change}):
            chosen = {row: change[1] for row, change in enumerate(turn) if change and change[0] == name}
            rows = torch.tensor(list(chosen)).to(pixels.device, non_blocking=True)
            amounts = torch.tensor(list(chosen.values())).to(pixels.device, non_blocking=True)
            adjusted = _adjusted(pixels[rows], name, amounts.view(-1, *[1] * (pixels.ndim - 1)))
            pixels.index_copy_(0, rows, adjusted.clamp_(0, top).to(pixels.dtype))


def _adjusted(pixels: torch.Tensor, name: str, amounts: torch.Tensor) -> torch.Tensor:
    if name == "brightness":
        return pixels * amounts
    if name == "hue":
        turned = _turned(pixels.float(), amounts)
        return turned if pixels.is_floating_point() else turned.mul_(255.999 / 255)  # as torchvision rounds
    red, green, blue = pixels.split(1, -3)
    grey = (red * 0.2989).add_(green, alpha=0.587).add_(blue, alpha=0.114)
    if not pixels.is_floating_point():
        grey.floor_()
    if name == "contrast":
        grey = grey.mean((-2, -1), keepdim=True)
    return (pixels * amounts).addcmul_(grey, 1 - amounts)


def _turned(pixels: torch.Tensor, turns: torch.Tensor) -> torch.Tensor:
    """Around the colour circle. A pixel keeps the values of its brightest and darkest channel."""
    red, green, blue = pixels.split(1, -3)
    brightest = pixels.amax(-3, keepdim=True)
    chroma = brightest - pixels.amin(-3, keepdim=True)
    scaled = torch.where(
        brightest == red,
        green - blue,
        torch.where(brightest == green, blue - red + 2 * chroma, red - green + 4 * chroma),
    )
    sixths = scaled / chroma.clamp(min=1e-12) + 6 * turns
    places = torch.cat([sixths + 5, sixths + 3, sixths + 1], -3).remainder_(6)
    return brightest - chroma * torch.minimum(places, 4 - places).clamp_(0, 1)
