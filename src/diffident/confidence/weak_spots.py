"""The slices in which a predictor did worst on held-out rows, in a form that a model file holds."""

from dataclasses import dataclass

import numpy as np

from diffident.confidence.predictions import HeldOutResults
from diffident.core.stored_types import stored
from diffident.monitor.bins import BinnedColumn, kind_of
from diffident.monitor.rules import Condition
from diffident.monitor.slices import slices_of
from diffident.table.encoder import Layout

_MOST_SPOTS, _MOST_CONDITIONS = 3, 2  # a reason must be read at a glance
_MOST_CELLS, _FEWEST_SAMPLED = 150_000, 3000
_LEAST_RATIO = 2.0  # of its error to that of the other rows


@stored("WeakSpot", "columns tests values error")
@dataclass
class WeakSpot:
    """The lists have an entry for each condition."""

    columns: list[str | int]  # by name where they have names, which outlasts a reordering of the layout
    tests: list[str]
    values: list[list[str | float]]
    error: float  # on rows that had no part in finding it

    def conditions(self, layout: Layout) -> tuple[Condition, ...]:
        conditions = []
        for column, test, values in zip(self.columns, self.tests, self.values, strict=True):
            at = (layout.names or []).index(column) if isinstance(column, str) else column
            binned = BinnedColumn(at, layout.name(at), kind_of(layout, at), np.empty(0), [], slice(0))
            conditions.append(Condition(binned, test, tuple(values)))
        return tuple(conditions)


def find_weak_spots(held_out: HeldOutResults) -> list[WeakSpot]:
    """The worst first."""
    rows = held_out.rows
    most_rows = max(_MOST_CELLS // rows.layout.n_columns, _FEWEST_SAMPLED)
    some = np.sort(np.random.default_rng(0).permutation(rows.n_rows)[:most_rows])
    units = None if rows.units is None else rows.units[some]
    found = slices_of(rows.table.take(some), rows.layout, held_out.errors[some], units, _MOST_SPOTS, _MOST_CONDITIONS)
    return [
        WeakSpot(
            [
                condition.column.name if rows.layout.names else condition.column.position
                for condition in each.conditions
            ],
            [condition.test for condition in each.conditions],
            [[at if isinstance(at, str) else float(at) for at in condition.values] for condition in each.conditions],
            float(f"{each.confirmed_error:.2g}"),
        )
        for each in found
        if each.confirmed_error >= _LEAST_RATIO * each.error_elsewhere
    ]
