"""Two models on the same rows, as plain data."""

from typing import Any

import numpy as np

from diffident.confidence.auditing import observed
from diffident.confidence.verdicts import are_verdicts
from diffident.models.deployment import Deployment, deployment_of
from diffident.monitor.observed import Observed
from diffident.monitor.random_sample import check_labelled_at_random
from diffident.report.audit import Auditor
from diffident.report.compare_schema import ClassChange, Comparison, ComparisonFigures, ModelFigures
from diffident.report.compare_verdict import judge
from diffident.report.paired import LEVEL, Clusters, difference
from diffident.report.schema import bound_of
from diffident.table.cells import as_answer, factorize_texts
from diffident.table.labelled import Labelled
from diffident.table.labels import as_column
from diffident.table.sketch import rounded_keys, share_in_words
from diffident.table.source import Table


def compare(old: object, new: object, X: Any, y: Any, *, groups: Any = None) -> Comparison:
    """Whether `new` should replace `old`: a verdict, paired intervals for error and hand-offs, and worse classes.

    Parameters
    ----------
    old, new : fitted wrappers or cascades; or loaded modules that `diffident fit` made from a log
    X : a random sample of rows that neither was fitted on
    y : their labels. Rows with None or NaN count only for hand-offs, and which they are must be down to chance.
    groups : rows that share a value do not count as independent. By default, a model's `group_column`.
    """
    if y is None:
        raise ValueError("Comparing needs labels. Pass them as y.")
    trials = Trial(deployment_of(old)), Trial(deployment_of(new))
    check_comparable(*trials)
    for trial in trials:
        trial.deployment.check_certificate()
        trial.deployment.check_knows_answers()
        decided = trial.deployment.decide(table := Table(X))
        rows, given = observed(trial.module, table, decided, y), groups
        if given is None and trial.group_column is not None:
            given = table.values(table.position(trial.group_column))
        rows.groups = None if given is None else as_column(given, "groups", rows.n_rows)
        trial.add(rows, None, decided.stage)
    return comparison(*trials, is_random_sample=False)


class Trial(Auditor):
    """An audit that also keeps a few numbers for every row, to be paired with another model's."""

    def __init__(self, deployment: Deployment) -> None:
        super().__init__(deployment)
        self._batches: list[np.ndarray] = []
        self.class_codes: dict[str, int] = {}
        self.class_names: list[str] = []

    def add(self, rows: Observed, time: tuple[Table, int] | None, stage_names: np.ndarray | None) -> None:
        super().add(rows, time, stage_names)
        accepted = np.ones(rows.n_rows) if rows.accepted is None else rows.accepted
        self._batches.append(np.stack([rows.errors, accepted, rows.expected, self._classes_of(rows)]))

    def _classes_of(self, rows: Observed) -> np.ndarray:
        """-1 where a row has none."""
        has_amounts = self.module.error != "failure" or self.module.tolerance
        if has_amounts or rows.truth is None or rows.truth.ndim > 1 or are_verdicts(rows.truth):
            return np.full(rows.n_rows, -1)
        codes, texts = factorize_texts(rows.truth)
        for text in texts:
            if self.class_codes.setdefault(as_answer(text), len(self.class_names)) == len(self.class_names):
                self.class_names.append(text)
        return np.where(rows.is_labelled, np.array([self.class_codes[as_answer(text)] for text in texts])[codes], -1)

    def by_row(self) -> np.ndarray:
        """Errors, acceptance, expected errors and classes."""
        return np.hstack(self._batches)

    def check_unseen(self, name: str) -> None:
        assert self.labelled.rows
        modules = filter(None, (pair.module for pair in self.deployment.pairs.values()))
        for sketch, layout in (each for module in modules for each in module.sketches):
            if share := sketch.share_seen(rounded_keys(self.labelled.rows.table, layout)):
                raise ValueError(
                    f"{share_in_words(share)} were used in fitting the {name} model, which would flatter it. "
                    "Compare on rows that neither model has seen. In a server's log, --since picks the later ones."
                )

    def clusters(self, rows: Observed | None, truth: np.ndarray | None = None) -> Clusters:
        """Near copies and undeclared groups show only in labels."""
        assert rows
        y = np.zeros(rows.n_rows) if truth is None else truth
        gathered = Labelled.gather(rows.table, y, None, rows.groups, layout=self.module.layout_)
        return Clusters(rows.positions, (gathered if truth is None else self.module.with_related(gathered)).units)


def check_comparable(old: Trial, new: Trial) -> None:
    first, second = ((trial.module.error, float(trial.module.tolerance)) for trial in (old, new))
    if first != second:
        words = (
            f"{error!r}" + f" with a tolerance of {tolerance:g}" * bool(tolerance)
            for error, tolerance in (first, second)
        )
        raise ValueError(
            "The models count errors differently: {}, and {}. Fit the new one as the old one was.".format(*words)
        )


def comparison(old: Trial, new: Trial, *, is_random_sample: bool) -> Comparison:
    """Unless the labelled rows are known to be a random sample, they are checked."""
    errors, acceptance, expected, classes = np.stack([old.by_row(), new.by_row()], axis=1)
    accepted, is_labelled = acceptance > 0, ~np.isnan(errors).any(axis=0)
    if is_labelled.sum() < 2:
        raise ValueError("Comparing needs rows with labels, and these have one at most. Label a random sample.")
    for trial, name, doubts in zip((old, new), ("old", "new"), expected, strict=True):
        trial.check_unseen(name)
        if not is_random_sample:
            check_labelled_at_random(doubts, is_labelled)
    audits, labelled = (old.summary(), new.summary()), np.tile(is_labelled, (2, 1))
    grouping = old if old.group_column is not None else new
    assert grouping.labelled.rows
    clusters = grouping.clusters(grouping.labelled.rows, grouping.labelled.rows.truth)
    most = 1.0 if audits[0]["is_probability"] else None
    error = difference(errors, labelled, clusters, most)
    assert error

    def figures(at: int) -> ModelFigures:
        audit = audits[at]
        return {
            "promise": audit["promise"],
            "max_error": audit["certificate"]["max_error"] if audit["certificate"] else None,
            "promise_status": audit["check"]["status"] if audit["check"] else None,
            "unknown_labels": audit.get("unknown_labels", []),
            "cost": audit["cascade"]["cost"] if "cascade" in audit else None,
        }

    summary: ComparisonFigures = {
        "kind": "compare",
        "n_rows": len(is_labelled),
        "n_labelled": int(is_labelled.sum()),
        "is_probability": audits[0]["is_probability"],
        "bound": (bound := bound_of(audits[0]) or bound_of(audits[1])),
        "old": figures(0),
        "new": figures(1),
        "error": error,
        "accepted_error": None,
        "common_error": None,
        "handed_off": None,
        "classes": _class_changes(errors, accepted, classes[0], old.class_names, clusters),
        "are_labels_copied": bool(audits[0]["copied_labels"] or audits[1]["copied_labels"]),
    }
    if any(audit["certificate"] for audit in audits):
        promised, most = np.minimum(errors, bound or np.inf), bound or most
        summary["accepted_error"] = difference(promised, labelled & accepted, clusters, most)
        summary["common_error"] = difference(promised, labelled & accepted.all(axis=0), clusters, most)
        of_all = grouping.clusters(grouping.monitor.sample.rows) if not is_labelled.all() else clusters
        summary["handed_off"] = difference(1 - acceptance, np.ones_like(accepted), of_all, 1.0)
    return judge(summary)


def _class_changes(
    errors: np.ndarray, accepted: np.ndarray, classes: np.ndarray, names: list[str], clusters: Clusters
) -> list[ClassChange]:
    """The largest rise in error first. All classes share the chance of a false alarm."""
    order = np.argsort(classes, kind="stable")
    starts = np.searchsorted(classes[order], np.arange(len(names) + 1))
    members = {name: order[starts[at] : starts[at + 1]] for at, name in enumerate(names)}
    members = {name: rows for name, rows in members.items() if len(rows) > 1}
    codes = np.full(len(classes), -1)
    codes[clusters.positions] = -1 if clusters.codes is None else clusters.codes
    changes: list[ClassChange] = []
    for name, rows in members.items():
        sampled = np.flatnonzero(codes[rows] >= 0)
        among = Clusters(sampled, codes[rows[sampled]])
        found = difference(
            errors[:, rows], np.ones((2, len(rows)), bool), among, 1.0, 1 - 2 * (1 - LEVEL) / max(len(members), 2)
        )
        assert found
        old_missed, new_missed = (errors[:, rows] * accepted[:, rows]).sum(axis=1)
        changes.append(
            {
                "class": name,
                "n_rows": len(rows),
                "error": found,
                "is_worse": found["low"] > 0,
                "n_accepted_errors": [int(old_missed), int(new_missed)],
            }
        )
    return sorted(changes, key=lambda each: (not each["is_worse"], -each["error"]["low"]))
