"""`python -m fissile` is the `fissile` command."""

from fissile.cli import main

if __name__ == "__main__":
    main()
