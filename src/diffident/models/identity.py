"""Telling whether a predictor is still the one that a module and its certificate were made for.

A small estimator is watched by its state, which shows any change at no cost of a call. Its state may differ after an
upgrade of its library, so one that is met anew may show by probes that it is the same. A large one, a library's own
model and a function are known by probes alone.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from diffident.confidence.predictions import Predictions
from diffident.core.stored_types import stored
from diffident.differential.fitting import NetworkEstimator
from diffident.models.fingerprint import Fingerprint, changed_attributes, is_quick_to_read, snapshot
from diffident.models.predictors import Predictor
from diffident.models.probes import Probes
from diffident.table.labelled import Labelled
from diffident.table.source import Table


@stored("Identity", "fingerprint probes classes")
@dataclass
class Identity:
    fingerprint: Fingerprint | None
    probes: Probes | None
    classes: np.ndarray | None = None  # of a predictor that stays outside the file

    # Of the estimator that last matched. They are no fields, so neither a file nor a pickle has them.
    _matched = None
    _present_fingerprint = None
    _has_failed = False

    @classmethod
    def of(
        cls,
        predictor: Predictor,
        rows: Labelled,
        ask: Callable[[], Predictions | None] = lambda: None,
        *,
        probes_any: bool = True,
    ) -> tuple[Identity, Predictions | None]:
        """Also return what `ask` gives: it is a call of the predictor that is needed anyway.

        What changes during the calls, such as a counter, is no part of the model. Without `probes_any`, a small
        estimator is not probed.
        """
        state = predictor.state
        if not predictor.may_be_probed:
            return cls(Fingerprint.of(state, []), None), ask()
        is_watched = state is not None and is_quick_to_read(state)
        before = snapshot(state) if is_watched else {}
        predictions, probes = ask(), Probes.fit(predictor, rows) if probes_any or not is_watched else None
        if probes and not is_watched and (probes.vary or state is None):
            return cls(None, probes, predictor.classes), predictions
        if state is None:
            raise ValueError(
                f"{predictor.estimator!r} fails on made-up rows, or answers them differently each time, so a change to "
                'it could not be seen. Name what is behind it instead: wrap(function, version="...").'
            )
        if not is_watched or (predictions is None and not probes):
            before = snapshot(state)
            predictor.predict(rows.table.take(np.arange(min(rows.n_rows, 10))))
        fingerprint = Fingerprint.of(state, changed_attributes(before, snapshot(state)))
        identity = cls(fingerprint, probes if probes and probes.vary else None, predictor.classes)
        identity._matched = predictor.estimator
        return identity, predictions

    @classmethod
    def of_network(cls, network: NetworkEstimator) -> Identity:
        return cls(Fingerprint.of(network, []), None)

    def matches(self, predictor: Predictor) -> bool:
        if self.fingerprint is None:
            assert self.probes
            self._has_failed = not self.probes.match(predictor)
            return not self._has_failed
        state = predictor.state
        is_same = (self._present_fingerprint or self.fingerprint).matches(state)
        if not is_same and self._matched is not predictor.estimator and self.probes and self.probes.match(predictor):
            is_same, self._present_fingerprint = True, Fingerprint.of(state, self.fingerprint.volatile)
        if is_same:
            self._matched = predictor.estimator
        return is_same

    def matches_quickly(self, predictor: Predictor) -> bool:
        """By a few probes, where `matches` would ask about all."""
        return bool(not self.fingerprint and self.probes and self.probes.few_match(predictor)) or self.matches(
            predictor
        )

    def may_match(self, predictor: Predictor) -> bool:
        """`matches`, as far as that is known without asking the predictor."""
        return self.matches(predictor) if self.fingerprint or self._has_failed else True

    def predict(self, predictor: Predictor, table: Table) -> Predictions | None:
        """The predictor's answers if it `matches`, which then costs little."""
        if self.fingerprint or self._has_failed or self.probes is None:
            return predictor.predict(table) if self.matches(predictor) else None
        predictions = self.probes.predict(predictor, table)
        self._has_failed = predictions is None
        return predictions

    def __getstate__(self) -> dict[str, object]:
        return {"fingerprint": self.fingerprint, "probes": self.probes, "classes": self.classes}
