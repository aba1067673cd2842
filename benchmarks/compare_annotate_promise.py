"""How often `annotate` breaks its promise on generated rows, and its own time on 100,000 short texts."""

import numpy as np
import pandas as pd
from common import show, timed
from scipy import sparse

from diffident import annotate

N_ROWS, MAX_ERROR = 1500, 0.05
# The share of answers that are another class, of refusals, the most copies of a row, and the budget.
CASES = {
    "a clean labeller": (0, 0, 1, None),
    "6% noise, just over the promise": (0.06, 0, 1, None),
    "6% noise, up to 30 copies": (0.06, 0, 30, None),
    "3% noise and 2% refusals": (0.03, 0.02, 1, None),
    "6% noise, 150 calls": (0.06, 0, 1, 150),
}


def simulate(seed, noise, refusals, most_copies, max_calls):
    """Whether the promise is broken, the error, and the calls. The rows are sorted by class."""
    rng = np.random.default_rng(seed)
    y = np.sort(rng.integers(3, size=N_ROWS))
    X = np.eye(3)[y] + 0.25 * rng.normal(size=(N_ROWS, 3))
    said = np.where(rng.random(N_ROWS) < refusals, None, (y + (rng.random(N_ROWS) < noise)) % 3)
    answers = dict(zip(X[:, 0], said, strict=True))
    rows = np.repeat(np.arange(N_ROWS), np.minimum(rng.zipf(2, N_ROWS), most_copies))

    def labeller(asked):
        return [answers[cell] for cell in asked.toarray()[:, 0]]

    result = annotate(sparse.csr_array(X[rows]), labeller, MAX_ERROR, max_calls, random_state=seed)
    error = np.mean(result.labels != said[rows])
    return 100 * (error > result.certificate.max_error), 100 * error, result.n_calls


def run(options):
    rows, columns = {}, ["broken %", "mean error %", "calls"]
    for name, case in CASES.items():
        runs = [simulate(seed, *case) for seed in range(20 * options.seeds)]
        rows[name] = dict(zip(columns, np.mean(runs, axis=0), strict=True)) | {"runs": len(runs)}
    show(f"Promises of 5% at 95%, on {N_ROWS:,} distinct rows", rows)

    for data in options.datasets("text"):
        if data.name == "clinc150":  # each request with two words of another, so that hardly any are copies
            rng, texts = np.random.default_rng(0), data.X.iloc[:, 0].to_numpy()
            own, other = rng.integers(len(texts), size=(2, 100_000))
            X = pd.Series([f"{' '.join(texts[b].split()[:2])} {texts[a]}" for a, b in zip(own, other, strict=True)])
            seconds, result = timed(annotate, X, lambda asked, y=data.y[own]: y[asked.index], random_state=0)
            found = {
                "seconds": seconds,
                "calls": result.n_calls,
                "error %": 100 * np.mean(result.labels != data.y[own]),
            }
            show("100,000 short texts of 150 classes", {"by their words": found})
