"""Attention maps as small pictures, coloured by how far a weight is from an even spread."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from informer_fast.forecast.report.data import AttentionMap

MOST_HEADS = 16
COLOURS = ("#2166ac", "#f7f7f7", "#b2182b")  # below even, even, above even
_MOST_PIXELS = 192  # along each side
_SHADES = 15  # on each side of even
_RATIO_LIMITS = (1.1, 100.0)  # the narrowest and the widest colour scale


@dataclass(frozen=True)
class HeadPicture:
    url: str
    selected: list[int]


@dataclass(frozen=True)
class LayerPictures:
    source: AttentionMap
    ratio: float  # the colours run from 1 / ratio to ratio times the even weight
    heads: list[HeadPicture]


def draw_attention(layer: AttentionMap) -> LayerPictures:
    logs = np.stack([_log_ratios(head) for head in layer.weights[:MOST_HEADS]])
    ratio = float(f"{np.clip(np.exp(logs.max()), *_RATIO_LIMITS):.2g}")
    shades = (np.clip(logs / np.log(ratio), -1, 1) * _SHADES).round() + _SHADES
    heads = [
        HeadPicture(_png_url(pixels), [] if layer.selected is None else layer.selected[i].tolist())
        for i, pixels in enumerate(shades.astype(np.uint8))
    ]
    return LayerPictures(layer, ratio, heads)


def _log_ratios(weights: np.ndarray) -> np.ndarray:
    """The log of each weight over the even one, shrunk to the picture's size.

    Keys that share a pixel are averaged. Of queries that share one, the least even is shown, since
    a mean would wash out the few selected rows.
    """
    n_queries, n_keys = weights.shape
    starts = _pixel_starts(n_keys)
    ratios = np.add.reduceat(weights, starts, axis=1) * n_keys / np.diff(starts, append=n_keys)
    ratios = np.nan_to_num(ratios, nan=1.0, posinf=1.0)
    groups = np.split(ratios, _pixel_starts(n_queries)[1:])
    rows = np.stack([group[np.abs(group - 1).sum(1).argmax()] for group in groups])
    return np.log(np.maximum(rows, 1 / _RATIO_LIMITS[1]))


def _pixel_starts(length: int) -> np.ndarray:
    pixels = min(length, _MOST_PIXELS)
    return np.arange(pixels) * length // pixels


def _png_url(pixels: np.ndarray) -> str:
    below, even, above = (list(bytes.fromhex(colour[1:])) for colour in COLOURS)
    palette = [np.linspace(below, even, _SHADES, False), np.linspace(even, above, _SHADES + 1)]
    image = Image.fromarray(pixels)
    image.putpalette(np.concatenate(palette).round().astype(np.uint8).tobytes())
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
