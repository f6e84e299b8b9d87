"""The `fissile` command."""


def main() -> None:
    # Benchmark processes import this package too, and have no use for typer.
    from fissile.cli.commands import app

    app(prog_name="fissile")
