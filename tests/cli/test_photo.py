import numpy as np
import pytest
from PIL import Image

from fissile.cli.photo import default_photo, read_photo, write_picture
from fissile.diagnostics.usage import CommandError

NOISE = np.random.default_rng(0).integers(0, 256, (40, 60, 3), dtype=np.uint8)


def saved(image, path, **options):
    image.save(path, **options)
    return path


@pytest.mark.parametrize(
    ("mode", "suffix", "pixel"),
    [
        ("1", "png", 255),
        ("L", "png", 124),
        ("LA", "png", 124),
        ("L", "jpg", 124),
        ("P", "png", (204, 102, 51)),
        ("RGB", "png", (200, 100, 50)),
        ("RGBA", "png", (200, 100, 50)),
        ("RGB", "jpg", (200, 100, 50)),
        ("CMYK", "jpg", (200, 100, 50)),
    ],
)
def test_every_mode_becomes_grey_or_rgb(tmp_path, mode, suffix, pixel):
    image = Image.new("RGB", (5, 3), "white" if mode == "1" else (200, 100, 50))
    path = saved(image.convert(mode, dither=Image.Dither.NONE), tmp_path / f"a.{suffix}")
    photo = read_photo(path)
    assert photo.dtype == np.uint8
    assert photo.shape == (3, 5, *np.shape(pixel))
    np.testing.assert_allclose(photo, np.broadcast_to(pixel, photo.shape), atol=2)


def test_sixteen_bit_grey_keeps_its_levels(tmp_path):
    levels = np.array([[0, 300, 65535]], np.uint16)
    photo = read_photo(saved(Image.fromarray(levels), tmp_path / "a.png"))
    np.testing.assert_array_equal(photo, levels, strict=True)


def test_clear_pixels_are_white(tmp_path):
    alpha = saved(Image.new("RGBA", (2, 2), (9, 9, 9, 0)), tmp_path / "alpha.png")
    palette = saved(Image.new("P", (2, 2), 0), tmp_path / "palette.png", transparency=0)
    assert (read_photo(alpha) == 255).all()
    assert (read_photo(palette) == 255).all()


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned a quarter clockwise
    photo = read_photo(saved(Image.fromarray(NOISE), tmp_path / "a.png", exif=exif))
    np.testing.assert_array_equal(photo, np.rot90(NOISE, -1))


def test_the_default_is_a_large_colour_photograph():
    photo = read_photo(default_photo())
    assert photo.ndim == 3
    assert min(photo.shape[:2]) > 1000


def test_other_files_are_refused(tmp_path):
    (tmp_path / "text.png").write_text("no picture")
    saved(Image.fromarray(NOISE), tmp_path / "a.gif")
    cut = saved(Image.fromarray(NOISE), tmp_path / "cut.png")
    cut.write_bytes(cut.read_bytes()[:2000])
    for name, message in {
        "text.png": "not a PNG or JPEG",
        "a.gif": "not a PNG or JPEG",
        "cut.png": "cannot read .*truncated",
        "missing.png": "cannot read .*No such file",
        ".": "cannot read",
    }.items():
        with pytest.raises(CommandError, match=message):
            read_photo(tmp_path / name)


def test_a_picture_too_large_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(CommandError, match="too large"):
        read_photo(saved(Image.fromarray(NOISE), tmp_path / "a.png"))


def test_a_flat_picture_is_written_black(tmp_path):
    write_picture(tmp_path / "a.png", np.full((2, 2), 1e-5, np.float32))
    assert not read_photo(tmp_path / "a.png").any()


def test_an_unknown_output_format_is_refused(tmp_path):
    with pytest.raises(CommandError, match="cannot write"):
        write_picture(tmp_path / "a.xyz", np.zeros((2, 2), np.float32))
