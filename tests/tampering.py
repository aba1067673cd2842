"""Model files that were changed and then given a checksum that fits.

The tests try a few hundred. For a long run in which kernels check their indices:

    NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=/tmp/checked python tests/tampering.py 50000
"""

import copy
import random
import sys
import tempfile
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from saved_models import FOLDER, answers_for, asked

from diffident import ConfidenceModule, load
from diffident.core.packing import FORMAT, seal
from diffident.persist.model_file import unseal

MOST_BYTES = 200_000_000
VALUES = [None, True, 0, 1, -1, 2, 63, 65, 10**4, 10**9, 2**63, 10**400, 0.0, -0.5, 1e-320, 1e308, "", "text", [], {}]
VALUES += [{"type": "float", "value": word} for word in ("nan", "inf", "-inf")]
VALUES += ["<f2", "<f4", "<f8", ">f8", "<i8", "|u1", "|b1", "|O", "<U99999999", "V999999999", "<M8[D]", "f4", "i1"]
VALUES += ["number", "date", "category", "classes", "numbers", [0, 10**9], [10**9], [-1], [[1] * 5] * 5]
VALUES += [{"type": "outside"}, {"type": "same", "as": 0}, {"type": "Distance", "fields": {}}, "os.system"]
VALUES += [{"type": "array", "dtype": "<f8", "shape": shape, "items": []} for shape in ([0], [0, 10**5], [10**5, 0])]


def places(tree):
    for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ():
        yield tree, key
        yield from places(item)


def tamper(tree, tensors, rng):
    """One change, in place. Returns what it was."""
    every = list(places(tree))
    holder, key = rng.choice(every)
    harm = rng.choice(["value", "value", "nudge", "remove", "graft", "repeat", "tensor", "tensor"])
    if harm == "tensor" and tensors:
        values = tensors[name := rng.choice(sorted(tensors))]
        at = rng.randrange(len(values) * values.itemsize)
        values.view(np.uint8)[at : at + rng.choice([1, 1, 4])] = rng.choice([0, 127, 255, rng.randrange(256)])
        return harm, name, at
    if harm == "remove":
        return harm, key, holder.pop(key)
    if harm == "nudge" and type(holder[key]) in (int, float):
        holder[key] = rng.choice([holder[key] + 1, holder[key] - 1, -holder[key], holder[key] * 1000])
    elif harm == "repeat" and isinstance(holder[key], list):
        holder[key] = holder[key] * rng.choice([2, 100])
    elif harm == "graft":
        other, at = rng.choice(every)
        holder[key] = copy.deepcopy(other[at])
    else:
        holder[key] = copy.deepcopy(rng.choice(VALUES))
    return harm, key, str(holder[key])[:200]


def use(model, name):
    X = pd.concat([asked()] * 8)  # enough rows for the kernels of large batches
    if isinstance(model, ConfidenceModule):
        return model.predict(X, prediction=answers_for(name if name in ("labels", "numbers") else "classes", X))
    return model.decide(X) if hasattr(model, "decide") else model.predict(X)


def is_clear(error):
    """Raised on purpose, by diffident."""
    frames = error.__traceback__
    while frames.tb_next:
        frames = frames.tb_next
    line = Path(frames.tb_frame.f_code.co_filename).read_text(encoding="utf-8").splitlines()[frames.tb_lineno - 1]
    return frames.tb_frame.f_globals["__name__"].startswith("diffident.") and line.strip().startswith("raise")


def try_one(seed, folder):
    """Return "works" or "refused"; anything else is an AssertionError."""
    rng = random.Random(seed)
    original = rng.choice(sorted((FOLDER / str(FORMAT)).glob("*.dfd")))
    needs, tree, tensors = unseal(original)
    changes = [tamper(tree, tensors, rng) for _ in range(rng.choice([1, 1, 2])) if tree]
    (path := folder / "tampered.dfd").write_bytes(seal(needs, tree, tensors))
    tracemalloc.start()
    try:
        with warnings.catch_warnings(action="ignore"):
            use(load(path), original.stem)
        outcome = "works"
    except Exception as error:
        if not (isinstance(error, ValueError) and is_clear(error)):
            raise AssertionError(f"seed {seed}, {original.name}, {changes}: {error!r:.300}") from error
        outcome = "refused"
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < MOST_BYTES, f"seed {seed}, {original.name}, {changes}: {peak:,} bytes"
    return outcome


def warm_up():
    for path in (FOLDER / str(FORMAT)).glob("*.dfd"):
        use(load(path), path.stem)


if __name__ == "__main__":
    warm_up()
    outcomes = {"works": 0, "refused": 0, "faults": 0}
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(*map(int, sys.argv[1:])):
            try:
                outcomes[try_one(number, Path(scratch))] += 1
            except AssertionError as fault:
                outcomes["faults"] += 1
                print(fault, flush=True)
    print(outcomes)
