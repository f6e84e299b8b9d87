"""The options that the examples share."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import fissile as fs


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def target(text: str) -> object:
    """What `on` takes."""
    if text != "dask" and "://" not in text:
        return [name.strip() for name in text.split(",")] if "," in text else text
    try:
        from distributed import Client

        if text != "dask":
            return Client(text)
        scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        return Client(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=scheduler
        )
    except (ImportError, OSError) as error:
        raise argparse.ArgumentTypeError(f"there is no Dask cluster: {error}") from None


def add_output(parser: argparse.ArgumentParser, default: str) -> None:
    def picture(text: str) -> Path:
        path, kind = Path(text), Path(default).suffix
        if path.suffix != kind or not path.parent.is_dir():
            raise argparse.ArgumentTypeError(f"name a {kind} file in a folder that exists")
        return path

    parser.add_argument(
        "--out", type=picture, default=default, help=f"the picture to write ({default})"
    )


def parse(
    summary: str | None,
    arguments: Sequence[str] | None,
    out: str,
    bare: str | None = None,
    **counts: int,
) -> argparse.Namespace:
    """Reads `--on`, `--out`, and an option for each of `counts`, which holds their defaults.

    The count that `bare` names is given without its flag.
    """
    parser = argparse.ArgumentParser(
        description=summary, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--on",
        type=target,
        help="a name that `fissile devices` lists, or several with commas between them; "
        "dask, for two workers on this machine; or the address of a Dask scheduler",
    )
    add_output(parser, out)
    for name, default in counts.items():
        flag, takes = (name, "?") if name == bare else (f"--{name}", None)
        parser.add_argument(flag, nargs=takes, type=count, default=default, help=f"({default:,})")
    options = parser.parse_args(arguments)
    try:
        fs.run(fs.zeros(1), on=options.on)
    except ValueError as error:
        parser.error(str(error))
    return options
