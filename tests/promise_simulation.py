"""A source of rows whose true chances are known, so that a certificate can be checked exactly."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from diffident.guarantee.candidates import Sample
from diffident.guarantee.class_plans import ClassPlans
from diffident.guarantee.dependence import Dependence
from diffident.guarantee.joint import CertifyingRows, Terms, attempt, policy_for
from diffident.guarantee.policy import Options
from diffident.guarantee.promises.base import promises_of
from diffident.guarantee.promises.error import MaxError

LEVEL = 0.05


class Source:
    """Class 0 is rare. The model's chances are noisy and too sure, so that its own plans mislead it."""

    def __init__(self, n_classes=2, n_rows=20_000, digits=None):
        rng = np.random.default_rng(0)
        priors = np.append(0.08, np.full(n_classes - 1, 0.92 / (n_classes - 1)))
        centers = 2.2 * np.eye(n_classes)
        x = centers[rng.choice(n_classes, n_rows, p=priors)] + rng.normal(size=(n_rows, n_classes))
        logits = x @ centers + np.log(priors)
        self.true = softmax(logits, axis=1)
        said = 1.3 * logits + rng.normal(0, 0.5, logits.shape)
        self.said = softmax(said if digits is None else said.round(digits), axis=1)
        self.parts = rng.choice(3, n_rows, p=[0.6, 0.39, 0.01])
        some = rng.integers(n_rows, size=4000)
        self.plans = ClassPlans.of(self.said[some], self.truths(some, rng))

    def truths(self, rows, rng):
        return (rng.random((len(rows), 1)) > self.true[rows].cumsum(axis=1)[:, :-1]).sum(axis=1)

    def options(self, rows, promised):
        """Also the class in each of their cells."""
        said = self.said[rows]
        others = np.where(np.isin(np.arange(said.shape[1]), promised), -1, said)
        codes = np.column_stack([np.tile(promised, (len(said), 1)), others.argmax(axis=1)]).astype(int)
        chances = np.column_stack([said[:, promised], others.max(axis=1).clip(0)])
        return Options(chances, chances.argmax(axis=1)), codes

    def parts_of(self, by, rows, answers):
        return None if by is None else answers if by == "prediction" else self.parts[rows]

    def certify(self, seed, n_rows, by=None, group_size=1, may_change=True, **asked):
        """A certificate or a refusal. The rows of a group are copies, labels and all."""
        rng = np.random.default_rng(seed)
        rows = rng.integers(len(self.true), size=n_rows // group_size)
        rows, y = rows.repeat(group_size), self.truths(rows, rng).repeat(group_size)
        promises = [each if each.label is None else replace(each, code=each.label) for each in promises_of(asked)]
        promises += [MaxError(asked["max_error"])] if "max_error" in asked else []
        said, promised = self.said[rows], policy_for(promises, may_change).codes
        dependence = Dependence(np.arange(len(y)) // group_size if group_size > 1 else None)
        sample = Sample(1 - said.max(axis=1), 1.0 * (said.argmax(axis=1) != y), dependence)
        options, codes = self.options(rows, promised)

        def parts_of(columns):
            return self.parts_of(by, rows, said.argmax(axis=1) if columns is None else codes[range(len(y)), columns])

        certifying = CertifyingRows(sample, None, None, by and parts_of, by == "prediction")
        if promised:
            matches = codes == y[:, None]
            certifying.options, certifying.truths = options, np.where(matches.any(axis=1), matches.argmax(axis=1), -1)
        terms = Terms(1 - LEVEL, LEVEL, LEVEL / 8, None, may_change, class_plans=self.plans, is_calibrated=True)
        return attempt(certifying, promises, terms)

    def true_rates(self, certificate, by=None):
        """Over each promise's limit, by name; and the share of rows that is accepted."""
        everyone = np.arange(len(self.true))
        answers, scores = self.said.argmax(axis=1), 1 - self.said.max(axis=1)
        if policy := certificate.policy:
            options, codes = self.options(everyone, policy.codes)
            columns, scores = policy.propose(options)
            answers = codes[everyone, columns]
        parts = self.parts_of(by, everyone, answers)
        accepted, wrong = certificate.within(scores, parts), 1 - self.true[everyone, answers]
        rates = {}
        for each in certificate.promises:
            if each.parameter == "max_error":
                groups = [accepted] if by is None else [accepted & (parts == part) for part in set(parts[accepted])]
                rate = max(wrong[rows].mean() for rows in groups)
            elif each.parameter == "min_precision":
                rate = wrong[accepted & (answers == each.label)].mean()
            elif each.parameter == "max_missed":
                rate = np.average(accepted & (answers != each.label), weights=self.true[:, each.label])
            else:
                rate = 1 - accepted.mean()
            rates[each.name] = rate / each.rate
        return rates, accepted.mean()

    def simulate(self, n_runs, n_rows, by=None, **settings):
        """The number of runs with a broken promise, the number refused, and the mean share accepted by the others."""
        found = [self.certify(seed, n_rows, by, **settings) for seed in range(n_runs)]
        checked = [self.true_rates(each, by) for each in found if hasattr(each, "promises")]
        n_broken = sum(max(rates.values()) > 1 for rates, _ in checked)
        return int(n_broken), n_runs - len(checked), np.mean([share for _, share in checked] or [0])


FRAUD = {"min_precision": {0: 0.9}, "max_missed": {0: 0.05}}
CASES = {
    "precision": (2, {"min_precision": {0: 0.9}}),
    "misses": (2, {"max_missed": {0: 0.05}}),
    "hand-offs": (2, {"max_handoff": 0.1}),
    "precision and misses": (2, FRAUD),
    "precision, misses and hand-offs": (2, FRAUD | {"max_handoff": 0.22}),
    "misses and hand-offs": (2, {"max_missed": {0: 0.05}, "max_handoff": 0.03}),
    "error and hand-offs": (2, {"max_error": 0.015, "max_handoff": 0.13}),
    "error and misses": (2, {"max_error": 0.03, "max_missed": {0: 0.1}}),
    "all four": (4, {"max_error": 0.06, "min_precision": {0: 0.8}, "max_missed": {0: 0.15}, "max_handoff": 0.5}),
    "two classes of four": (4, {"min_precision": {0: 0.7, 1: 0.9}, "max_missed": {0: 0.15, 1: 0.1}}),
    "by prediction": (4, {"max_error": 0.12, "max_missed": {0: 0.1}, "min_precision": {1: 0.95}, "by": "prediction"}),
    "by a column": (2, {"max_error": 0.04, "min_precision": {0: 0.8}, "max_handoff": 0.3, "by": "column"}),
    "answers that stay": (2, FRAUD | {"may_change": False}),
    "groups of copies": (2, {"min_precision": {0: 0.7}, "max_missed": {0: 0.1}, "group_size": 3}),
}
