"""Edge detection written with slices. `xp` is fissile, NumPy or any namespace like them."""

from typing import Any

# Each side loses two pixels to the blur and one to the Sobel operator.
MARGIN = 3


def to_grey(xp: Any, photo: Any) -> Any:
    """Luma, with the weights of ITU-R BT.601."""
    pixels = photo.astype(xp.float32)
    if pixels.ndim == 2:
        return pixels
    return 0.299 * pixels[..., 0] + 0.587 * pixels[..., 1] + 0.114 * pixels[..., 2]


def blur(a: Any) -> Any:
    """The five-tap binomial filter along the rows, then down the columns."""
    a = (a[:, :-4] + 4 * a[:, 1:-3] + 6 * a[:, 2:-2] + 4 * a[:, 3:-1] + a[:, 4:]) / 16
    return (a[:-4] + 4 * a[1:-3] + 6 * a[2:-2] + 4 * a[3:-1] + a[4:]) / 16


def sobel(xp: Any, a: Any) -> Any:
    """The magnitude of the gradient."""
    across = a[:, 2:] - a[:, :-2]
    down = a[2:] - a[:-2]
    gx = across[:-2] + 2 * across[1:-1] + across[2:]
    gy = down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    return xp.sqrt(gx * gx + gy * gy)


def edges(xp: Any, grey: Any) -> Any:
    return sobel(xp, blur(grey))
