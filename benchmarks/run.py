"""Run comparisons against peers, each on one thread: python benchmarks/run.py mlp linear"""

import argparse
import importlib
import os
import warnings
from pathlib import Path

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"):
    os.environ[variable] = "1"  # before any numerical library loads

HERE = Path(__file__).resolve().parent
COMPARISONS = sorted(path.stem.removeprefix("compare_") for path in HERE.glob("compare_*.py"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("comparisons", nargs="*", metavar="NAME", help=f"any of {', '.join(COMPARISONS)}; default all")
    parser.add_argument("--data", type=Path, default=HERE.parents[1] / "shared" / "data", help="folder with index.json")
    parser.add_argument("--only", nargs="+", metavar="SET", help="data sets to use; default all that suit")
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    if unknown := set(given.comparisons) - set(COMPARISONS):
        parser.error(f"there is no comparison {unknown.pop()!r}; choose from {', '.join(COMPARISONS)}")
    if not (given.data / "index.json").exists():
        parser.error(f"{given.data} has no index.json; pass --data DIR")

    from common import Options
    from sklearn.datasets import load_wine

    from diffident import ConfidentClassifier

    warnings.simplefilter("ignore")
    X, y = load_wine(return_X_y=True)
    wide = X[:, 2:5].astype("float32").repeat(200, axis=1).repeat(6, axis=0)
    for rows in (X[:, 2:5], wide, [f"a wine of kind {label}" for label in y]):  # so that timings are warm
        ConfidentClassifier(random_state=0).fit(rows, y.repeat(len(rows) // len(y))).predict_error(rows)
    for name in given.comparisons or COMPARISONS:
        importlib.import_module(f"compare_{name}").run(Options(given.data, given.only, given.seeds))


if __name__ == "__main__":
    main()
