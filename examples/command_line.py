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


def parse(
    summary: str | None, arguments: Sequence[str] | None, out: str, **counts: int
) -> argparse.Namespace:
    """Reads `--on`, `--out`, and an option for each of `counts`, which holds their defaults."""
    parser = argparse.ArgumentParser(
        description=summary, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--on",
        type=target,
        help="a name that `fissile devices` lists, or several with commas between them; "
        "dask, for two workers on this machine; or the address of a Dask scheduler",
    )
    parser.add_argument("--out", type=Path, default=out, help=f"the picture to write ({out})")
    for name, default in counts.items():
        parser.add_argument(f"--{name}", type=count, default=default, help=f"({default:,})")
    options = parser.parse_args(arguments)
    if options.out.suffix != Path(out).suffix or not options.out.parent.is_dir():
        parser.error(f"--out must name a {Path(out).suffix} file in a folder that exists")
    try:
        fs.run(fs.zeros(1), on=options.on)
    except ValueError as error:
        parser.error(str(error))
    return options
