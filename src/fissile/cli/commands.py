"""The command line's arguments. Each command imports its own dependencies when it runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from fissile.diagnostics.usage import CommandError, require

app = typer.Typer(
    help="An array language embedded in Python, fused and compiled at run time.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except CommandError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2) from None


@contextmanager
def _plain_settings(device: str | None = None) -> Iterator[None]:
    """As `_plain_errors`, and first checks `device` and the environment's variables."""
    from fissile.backends.cpu import targets
    from fissile.backends.host.os import resources
    from fissile.runtime.contexts import resolve

    with _plain_errors():
        try:
            resolve(device)
            resources.threads()
            targets.default()
        except ValueError as error:
            raise CommandError(error) from None
        yield


def _check_folder(output: Path | None) -> None:
    """Refuse an output that has no place before the work is done, not after."""
    if output is not None and not output.parent.is_dir():
        raise CommandError(f"cannot write {output}: there is no folder {output.parent}")


@app.command()
def demo(
    photo: Annotated[
        Path | None, typer.Argument(help="A PNG or JPEG; by default, one from scikit-image.")
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", dir_okay=False, help="Where to write the picture.")
    ] = Path("edges.png"),
) -> None:
    """Find the edges in a photograph, and compare the answer and the time with NumPy's."""
    with _plain_errors():
        require("fissile demo", "demo", "PIL")
        _check_folder(output)
        from fissile.cli.demo import run_demo

        if not run_demo(photo, output):
            raise typer.Exit(1)


@app.command()
def bench(
    names: Annotated[
        list[str] | None, typer.Argument(help="The workloads to run; by default, all.")
    ] = None,
    on: Annotated[str, typer.Option(help="The device. Peers share a CUDA card.")] = "cpu",
    peers: Annotated[
        list[str] | None,
        typer.Option(help="Peers, separated by commas, or 'none'; by default, all installed."),
    ] = None,
    scale: Annotated[float, typer.Option(help="Multiply the work of each workload.")] = 1.0,
    seconds: Annotated[float, typer.Option(min=0, help="Time spent on each figure.")] = 0.3,
    isolate: Annotated[
        bool, typer.Option("--isolate", help="Start a new process for each workload too.")
    ] = False,
    json: Annotated[Path | None, typer.Option(dir_okay=False, help="Write JSON here.")] = None,
    chart: Annotated[Path | None, typer.Option(dir_okay=False, help="Draw a chart here.")] = None,
) -> None:
    """Time the workloads in fissile and its peers, and check every answer against NumPy's."""
    from fissile.bench.chart import check_chart, draw_chart
    from fissile.bench.driver import plan, run_benchmarks
    from fissile.bench.report import print_report, write_json

    with _plain_errors():
        settings = plan(names, peers, on=on, scale=scale, seconds=seconds, isolate=isolate)
        _check_folder(json)
        _check_folder(chart)
        if chart is not None:
            check_chart(chart)
        results = run_benchmarks(settings)
        print_report(results)
        try:
            if json is not None:
                write_json(results, json)
            if chart is not None:
                draw_chart(results, chart)
        except OSError as error:
            raise CommandError(f"cannot write the results: {error}") from error
        if not results.passed:
            raise typer.Exit(1)


@app.command()
def devices() -> None:
    """List the devices, fastest first, and say why any kind of device is missing."""
    from fissile.cli.status import print_devices

    with _plain_settings():
        print_devices()


@app.command()
def selftest(
    on: Annotated[str | None, typer.Option(help="The device; by default, the fastest.")] = None,
    types: Annotated[
        list[str] | None, typer.Option("--type", help="An element type; by default, all.")
    ] = None,
) -> None:
    """Check every operation and element type on a device against NumPy."""
    from fissile.cli.selftest.running import run_selftest

    with _plain_settings(on):
        if not run_selftest(on, types or ()):
            raise typer.Exit(1)


cache = typer.Typer(help="Inspect or empty the kernel cache.", no_args_is_help=True)
app.add_typer(cache, name="cache")


@cache.command()
def info() -> None:
    """Show where the kernel cache is, and how much it holds."""
    from fissile.cli.status import print_cache

    with _plain_errors():
        print_cache()


@cache.command()
def clear() -> None:
    """Remove every kernel from the cache."""
    from fissile.cli.status import clear_cache

    with _plain_errors():
        clear_cache()
