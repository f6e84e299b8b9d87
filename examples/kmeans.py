"""k-means on the handwritten digits that ship with scikit-learn. Draws the centres."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import fissile as fs
from command_line import parse


def nearest(points: fs.Acc, centres: fs.Acc) -> Any:
    return fs.argmin(fs.sum((points[:, None] - centres) ** 2, axis=-1), axis=1)


def kmeans(points: fs.Acc, centres: fs.Acc, most_rounds: int = 300) -> tuple[Any, Any]:
    """Lloyd's algorithm. A centre that has no points stays where it is."""
    labels = nearest(points, centres)
    for _ in range(most_rounds):
        totals = fs.zeros_like(centres).at[labels].add(points)
        members = fs.zeros_like(centres[:, :1]).at[labels].add(1)
        centres = fs.where(members > 0, totals / members, centres)
        labels, previous = nearest(points, centres), labels
        if fs.all(labels == previous):
            break
    return centres, labels


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(__doc__, arguments, "kmeans.png", clusters=10)
    points, digits = load_digits(return_X_y=True)
    chosen = np.random.default_rng(0).permutation(points)[: options.clusters]
    centres, labels = fs.jit(kmeans, on=options.on)(points, chosen)

    votes = np.zeros((len(centres), 10), int)
    np.add.at(votes, (labels, digits), 1)
    figure = Figure((12, 2), layout="tight")
    axes = figure.add_subplot(yticks=[], xlabel="the commonest digit in each cluster")
    axes.imshow(np.hstack(centres.reshape(-1, 8, 8)), cmap="binary")
    axes.set_xticks(8 * np.arange(len(centres)) + 3.5, votes.argmax(axis=1))
    figure.savefig(options.out)
    purity = votes.max(axis=1).sum() / len(points)
    print(f"{purity:.0%} of the images show their cluster's commonest digit. Wrote {options.out}")


if __name__ == "__main__":
    main()
