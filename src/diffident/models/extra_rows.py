"""Fitting on rows of which only some are a random sample of those to come.

The others, such as labelled hand-offs or last year's training rows, teach the model. Only the sample measures it.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from diffident.confidence.auditing import fit_reference_profile
from diffident.confidence.predictions import HeldOutResults
from diffident.confidence.verdicts import are_verdicts
from diffident.core.arguments import generator_of
from diffident.models.base import ConfidentModel
from diffident.models.holdout import Split, Splitter, gather_rows, holdout_share, split_and_fit, time_order
from diffident.table.labelled import Labelled
from diffident.table.related import find_related, without_named_groups
from diffident.table.source import Table

_MOST_OF_SAMPLE = 0.75
_FEWEST_IN_SAMPLE = 20


@dataclass(frozen=True)
class SampleSplitter(Splitter):
    """Holds out a share of the sample. Other rows fit, unless they are related to those held out, or come later."""

    in_sample: np.ndarray = field(kw_only=True)  # among the rows given

    def split(self, rows: Labelled) -> Split:
        whole = Splitter(0.0, self.keeps_classes, self.seed, self.order).split(rows)
        sample = whole.fitting[self.in_sample[rows.positions[whole.fitting]]]
        order = None if self.order is None else np.arange(len(sample))
        units = np.arange(rows.n_rows) if rows.units is None else rows.units
        of_sample = (
            rows.take(sample).with_relations(groups=units[sample]) if rows.units is not None else rows.take(sample)
        )
        certifying = sample[Splitter(self.holdout, False, self.seed, order).split(of_sample).certifying]
        may_fit = ~np.isin(units[whole.fitting], units[certifying])
        if whole.is_ordered:
            may_fit &= np.cumsum(np.isin(whole.fitting, certifying)) == 0
        unshared = np.zeros(len(certifying), bool)
        return Split(whole.fitting[may_fit], certifying, whole.places[may_fit], unshared, whole.is_ordered)


def fit_with_extra_rows(model: ConfidentModel, table: Table, y: np.ndarray, in_sample: np.ndarray) -> None:
    """`holdout` is a share of all rows, as far as the sample can spare that many."""
    declared = model.declared_kinds()
    rows = gather_rows(table, y, None, None, model.group_column, model.unfitted_parts()[1])
    rows = without_named_groups(find_related(rows, model.has_classes, declared))
    if not are_verdicts(rows.y):
        model.request.check_classes(rows.y)
    if (n_sample := int(in_sample[rows.positions].sum())) < _FEWEST_IN_SAMPLE:
        raise ValueError(
            f"Only {n_sample} labelled rows are a random sample, and the other {rows.n_rows - n_sample:,} cannot "
            "measure a model. Label more at random: diffident label --purpose certify lists them."
        )
    asked = holdout_share(model.holdout, model.request, rows)
    holdout = min(asked * rows.n_rows / n_sample, max(asked, _MOST_OF_SAMPLE))
    seed = int(generator_of(model.random_state).integers(1 << 62))
    splitter = SampleSplitter(
        holdout, model.has_classes, seed, time_order(rows.table, model.time_column), in_sample=in_sample
    )
    rows, _, split, _ = split_and_fit(rows, splitter, model.fit_split, declared)

    # What the module noted of its training rows is not true of those to come. None of this changes a decision.
    module, held = model.module_, rows.take(split.certifying)
    predictions = model.deployment().predictions(held.table)
    expected, errors = (
        module.expected_errors(held.table, predictions),
        module.measure_errors(held.y, predictions.answers),
    )
    judged = HeldOutResults(held, predictions, expected, errors)
    module.error_model_ = replace(module.error_model_, mean_error=float(errors.mean()))
    module.baseline_ = module.baseline_ and fit_reference_profile(module, judged)
    model.conclude(rows, table.n_rows, split, judged)
    if not model.has_promise and (module.interval_model_ or module.set_model_):
        module.conformalize_rows(held, predictions)
