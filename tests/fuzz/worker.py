"""The process that runs cases: it reads each from a line of JSON, and answers with another."""

import faulthandler
import gc
import json
import os
import re
import signal
import sys
import traceback
import warnings
from pathlib import Path

import numpy.testing
import pytest

import fissile as fs
from fissile.backends import reference
from fissile.backends.cpu import llvm
from fissile.backends.host.os import resources
from fissile.runtime import devices
from fuzz import checking, derivatives, optimised
from fuzz.cases import Case
from fuzz.scripts import checking as scripts
from fuzz.scripts.programs import Script
from support import splitting, standin
from support.devices import pocl

#: More than a small machine has, and not a power of two.
_THREADS = 3
_NUMPY_TESTING = Path(numpy.testing.__file__).parent
_TESTS = Path(__file__).parents[1]


def _prepare(on, ways, patch):
    """Gives the `on` that fissile takes."""
    device, _, instructions = on.partition("-")
    if device == "fission":
        return splitting.forced([instructions or "cpu"] * 2, ways)
    if device in ("passes", "lowering"):
        patch.setattr(reference, "run", getattr(optimised, device))
        return "reference"
    if device == "cpu":
        patch.setenv("FISSILE_CPU", instructions)
    if device in ("cuda", "opencl"):
        patch.setitem(devices.BACKENDS, device, f"fissile.backends.{device}")
    if device == "opencl":
        pocl.hurry(patch)
    if on == "cuda":
        patch.setenv("STANDIN_QUICK", "1")
        standin.library()
    return {"cuda": "cuda:0", "opencl": "opencl:0"}.get(device, device)


def _run_script(script, hurried):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FISSILE_CHECK", str(int(not hurried)))
        scripts.compare(script, _prepare(script.on, 2, patch))
    return True


def _run(case, hurried):
    if isinstance(case, Script):
        return _run_script(case, hurried)
    try:
        f = case.function()
    except SyntaxError as error:
        raise checking.Invalid from error
    with pytest.MonkeyPatch.context() as patch:
        on, options = _prepare(case.on, 2 + case.squeezed, patch), (case.squeezed, case.fast_math)
        # Checking the IR takes a sixth of the time, so only some programs do.
        patch.setenv("FISSILE_CHECK", str(int(not (case.squeezed or hurried))))
        try:
            if case.derivatives:
                return derivatives.compare(f, on, case.recipes, case.calls)
            repeatable = checking.is_repeatable(case.source) and "fission" not in case.on
            return checking.compare(f, on, case.recipes, case.calls, *options, repeatable)
        finally:
            assert case.on != "cuda" or not (misuses := standin.misuses()), misuses


def verdict(case, hurried=False):
    """Its kind, which is "passed", "invalid", "refused" or that of a failure; and the details."""
    try:
        return ("passed" if _run(case, hurried) else "invalid"), ""
    except checking.Invalid as error:
        return "invalid", str(error)
    except fs.Unsupported as error:
        return "refused", str(error)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = [each for each in frames if _NUMPY_TESTING not in Path(each.filename).parents][-1]
        ours = isinstance(error, AssertionError) and _TESTS in Path(frame.filename).parents
        message = re.sub(r"[\d%]+", "", str(error).partition("\n")[0])[:40]
        kind = f"{type(error).__name__} in {Path(frame.filename).stem}.{frame.name}: {message}"
        return "mismatch" if ours else kind, traceback.format_exc(limit=1 if ours else -6)


def _hurry():
    """From now on, LLVM neither optimises nor picks its instructions with care."""
    binding = llvm._binding()
    make = binding.Target.create_target_machine
    binding.Target.create_target_machine = lambda self, **given: make(self, **given | {"opt": 0})
    llvm._idle_machines.cache_clear()
    llvm._optimise = lambda module, machine: None
    llvm._compiler = lambda: "hurried"


def main(limit, hurried):
    """A case that takes `limit` seconds of processor time ends the process with SIGPROF."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    warnings.simplefilter("ignore")
    for name in ("cuda", "opencl"):
        del devices.BACKENDS[name]
    pocl.configure(os.environ["FISSILE_CACHE_DIR"])
    resources.threads = lambda: _THREADS
    for number, line in enumerate(sys.stdin):
        fields = json.loads(line)
        case = (Script if len(fields) == len(Script._fields) else Case)(*fields)
        if not number and case.on != "cuda-real":
            fs.run(fs.arange(3), on="cpu")  # the runtime is built before the clock starts
            if int(hurried):
                _hurry()
            gc.freeze()
        signal.setitimer(signal.ITIMER_PROF, float(limit))
        print(json.dumps(verdict(case, int(hurried))), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
