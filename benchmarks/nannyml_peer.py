"""NannyML's CBPE, run by compare_estimate.py in an environment of its own: python nannyml_peer.py FOLDER"""

import json
import os
import sys
import time
import warnings
from pathlib import Path

os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"
warnings.simplefilter("ignore")

import nannyml  # noqa: E402
import pandas as pd  # noqa: E402

folder = Path(sys.argv[1])
reference = pd.read_parquet(folder / "reference.parquet")
scores = {int(name[1:]): name for name in reference if name.startswith("p") and name[1:].isdigit()}
estimator = nannyml.CBPE(
    y_pred_proba="p1" if len(scores) == 2 else scores,
    y_pred="answer",
    y_true="label",
    problem_type="classification_binary" if len(scores) == 2 else "classification_multiclass",
    metrics=["accuracy"],
    chunk_number=1,
).fit(reference)
found = {}
for path in folder.glob("new-*.parquet"):
    rows, start = pd.read_parquet(path), time.process_time()
    result = estimator.estimate(rows).filter(period="analysis").to_df()["accuracy"].iloc[0]
    errors = [1 - result[name] for name in ("value", "upper_confidence_boundary", "lower_confidence_boundary")]
    found[path.stem.removeprefix("new-")] = [*errors, time.process_time() - start]
(folder / "found.json").write_text(json.dumps(found))
