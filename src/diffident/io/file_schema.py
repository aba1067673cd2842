"""From the rows of a file to X and y for `fit`, and what a fitted model should remember of the file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from diffident.confidence.verdicts import as_verdicts
from diffident.io.cell_formats import CellFormats
from diffident.io.targets import labels_of, read_amounts
from diffident.models.base import ConfidentModel
from diffident.models.identity import Identity
from diffident.table.cells import name_order
from diffident.table.encoder import Layout
from diffident.table.kinds import CATEGORY, DATE, NUMBER, VECTOR


@dataclass
class FileSchema:
    formats: CellFormats
    kinds: Mapping[str, str | None]  # of the inputs, in the file's order; None where their cells are to show it
    target: str
    has_verdicts: bool = field(default=False, kw_only=True)  # in place of truths
    labels: pl.DataFrame | None  # as `name_labels` gives them; None for amounts

    def __call__(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, np.ndarray]:
        """Columns come in the order of their names, so that their order in the file does not shape the model."""
        X = self.formats.give_types(frame, {name: self.kinds[name] for name in sorted(self.kinds, key=name_order)})
        column = frame[self.target]
        if self.has_verdicts:
            return X, as_verdicts(column, self.target)
        return X, read_amounts(column, self.formats) if self.labels is None else labels_of(column, self.labels)

    def settled(self, X: pl.DataFrame) -> FileSchema:
        """One that reads any other rows as this one read `X`."""
        found = {
            name: NUMBER if dtype.is_numeric() else DATE if dtype.is_temporal() else CATEGORY
            for name, dtype in X.schema.items()
        }
        found |= dict.fromkeys(filter(self.formats.has_vectors, found), VECTOR)
        return replace(self, kinds={name: found[name] for name in self.kinds})

    def finish(self, model: ConfidentModel) -> None:
        """Give a model that was fitted on these rows the file's order of columns, its spelling of dates and its target.

        None of this changes an answer.
        """
        names, pair = list(self.kinds), model.deployment()
        module, network = model.module_, None if model.is_frozen else pair.network
        module.target_, module.error_model_.layout = self.target, _in_order(module.layout_, names)
        for encoder in filter(None, [module.error_model_.encoder, network.encoder_ if network else None]):
            encoder.layout = _in_order(encoder.layout, names)
            self.formats.record_in(encoder)
        for each in filter(None, (model, module, network)):
            each.feature_names_in_ = np.array(names, object)
        if network:
            model.identity_ = Identity.of_network(network)


def _in_order(layout: Layout, names: Sequence[str]) -> Layout:
    kinds = dict(zip(layout.names or (), layout.kinds, strict=True))
    return Layout(list(names), [kinds[name] for name in names], layout.n_columns, by_name=True)
