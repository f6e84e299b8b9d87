"""The video example runs in constant memory, and overlaps its source with its filter.

The source is made to wait, as a camera does, until it is as slow as the filter. The stream must
then take under 0.65 of the time of the two in turn.
"""

import sys
import time
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import fissile as fs
from fissile.bench.memory import PeakMemory
from fissile.bench.timing import time_once, time_repeatedly

sys.path.append(str(Path(__file__).parents[1] / "examples"))

import video

FRAMES, ROUNDS, LONG_FILM = 100, 5, 2000
TARGET = 0.65
#: A few frames, which are 2.8 MB each. The long film is 5.5 GB.
ALLOWED_BYTES = 16e6


def paced(seconds: float) -> Iterator[Any]:
    """Each frame takes `seconds` from the moment that it is asked for."""
    camera = video.camera()
    for _ in range(FRAMES):
        ready = time.perf_counter() + seconds
        frame = next(camera)
        time.sleep(max(0, ready - time.perf_counter()))
        yield frame


def main() -> int:
    step, frame = fs.jit(video.moving_edges, on=fs.Context(threads=1)), next(video.camera())
    background, _ = step(step(None, frame)[0], frame)
    filtering = median(time_repeatedly(lambda: step(background, frame), 0.5))

    def in_turn() -> None:
        state = background
        for frame in paced(filtering):
            state, _ = step(state, frame)

    def streamed() -> None:
        deque(fs.stream(step, paced(filtering), state=background), maxlen=0)

    rounds = [(time_once(in_turn)[1], time_once(streamed)[1]) for _ in range(ROUNDS)]
    apart, together = (median(times) / FRAMES for times in zip(*rounds))
    print(f"Filter, on one thread  {filtering * 1e3:.2f} ms a frame")
    print(f"Source, then filter    {apart * 1e3:.2f} ms a frame")
    print(f"Stream                 {together * 1e3:.2f} ms a frame: {together / apart:.2f} of that")

    outlines = fs.stream(step, video.camera(), state=background)
    deque(islice(outlines, FRAMES), maxlen=0)
    memory = PeakMemory()
    deque(islice(outlines, LONG_FILM), maxlen=0)
    if (rise := memory.rise()) is None:
        sys.exit("Peak memory can be measured only on Linux.")
    print(f"Rise in peak memory    {rise / 1e6:.1f} MB over {LONG_FILM} more frames")
    return 0 if together < TARGET * apart and rise < ALLOWED_BYTES else 1


if __name__ == "__main__":
    sys.exit(main())
