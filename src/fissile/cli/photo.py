"""Photographs as arrays: reading every kind of PNG and JPEG, and writing a grey picture."""

import warnings
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from fissile.diagnostics.usage import CommandError, require


def default_photo() -> Path:
    require("The default photograph", "demo", "skimage")
    return Path(str(files("skimage") / "data" / "retina.jpg"))


def read_photo(path: Path) -> NDArray[Any]:
    """The upright picture, as rows of grey levels or of RGB triples, on white where it is clear.

    The type is `uint8`, or `uint16` for 16-bit grey.
    """
    try:
        with warnings.catch_warnings():
            # Pillow warns of sizes that cameras do produce, and refuses twice that.
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with Image.open(path, formats=("PNG", "JPEG")) as image:
                return _pixels(ImageOps.exif_transpose(image))
    except UnidentifiedImageError:
        raise CommandError(f"{path} is not a PNG or JPEG picture") from None
    except Image.DecompressionBombError as error:
        raise CommandError(f"{path} is too large: {error}") from error
    except (OSError, SyntaxError, ValueError) as error:  # Pillow raises each for damaged files.
        raise CommandError(f"cannot read {path}: {_reason(error)}") from error


def _pixels(image: Image.Image) -> NDArray[Any]:
    if image.mode.startswith("I"):
        # Pillow's conversions would clip 16-bit levels to 255.
        levels = np.asarray(image).astype(np.uint16)
        if "transparency" in image.info:
            levels[levels == image.info["transparency"]] = np.iinfo(np.uint16).max
        return levels
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image.convert(mode))


def write_picture(path: Path, levels: NDArray[np.float32]) -> None:
    """Write `levels` in grey, with the strongest 1% white so that faint detail shows."""
    # The floor of one grey level keeps rounding noise in a flat picture black.
    white = max(float(np.quantile(levels, 0.99)), 1.0)
    grey = np.rint(np.minimum(levels / white, 1) * 255).astype(np.uint8)
    try:
        Image.fromarray(grey).save(path)
    except (OSError, ValueError, KeyError) as error:
        raise CommandError(f"cannot write {path}: {_reason(error)}") from error


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
