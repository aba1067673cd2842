"""Give a LightGBM pipeline that is already in use a promise, without retraining it."""

import pickle
import tempfile
from pathlib import Path

from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.utils import shuffle

import diffident
from diffident.metrics import coverage_at_error

X, y = shuffle(*load_digits(return_X_y=True, as_frame=True), random_state=0)
old, labelled, new = slice(300), slice(300, 1400), slice(1400, None)

middle = [name for name in X if name[-1] in "23456"]
pipeline = make_pipeline(make_column_transformer(("passthrough", middle)), LGBMClassifier(n_jobs=1, verbose=-1))
pipeline.fit(X[old], y[old])

# These rows must be new to the pipeline: on its own training rows it looks better than it is.
model = diffident.ConfidentClassifier(FrozenEstimator(pipeline), max_error=0.03, random_state=0)
model.fit(X[labelled], y[labelled])
print(diffident.summarize(model)["promise"])
print("Evidence used:", ", ".join(model.module_.evidence_))

wrong, accepted = model.measure_errors(X[new], y[new]), model.accept(X[new])
print(
    f"New rows: {wrong.mean():.1%} wrong in all; "
    f"{accepted.mean():.0%} accepted, {wrong[accepted].mean():.1%} of those wrong"
)
for name, doubt in [
    ("top probability", -pipeline.predict_proba(X[new]).max(axis=1)),
    ("module", model.predict_error(X[new])),
]:
    print(f"Share that could be answered at 1% error, by the {name}: {coverage_at_error(doubt, wrong, 0.01):.0%}")

# The pipeline stays outside the model file. Loading checks that it is the same one.
with tempfile.TemporaryDirectory() as folder:
    diffident.save(model, Path(folder) / "confidence.dfd")
    loaded = diffident.load(Path(folder) / "confidence.dfd", estimator=pickle.loads(pickle.dumps(pipeline)))
    print("Same decisions after loading:", (loaded.accept(X[new]) == accepted).all())
