"""What every estimator that reads tables has in common."""

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from diffident.core.arguments import Seed, generator_of
from diffident.table.encoder import Layout


class TableEstimator(BaseEstimator):
    random_state: Seed
    _promise_parameters: tuple[str, ...] = ()  # those that say what a certificate means

    def __setattr__(self, name: str, value: object) -> None:
        """`set_params` comes through here too."""
        if (
            name in self._promise_parameters
            and name in vars(self)
            and not callable(value)
            and repr(value) != repr(vars(self)[name])
        ):
            self._void_certificate()
        super().__setattr__(name, value)

    def after_loading(self) -> None:
        """Called once the parts that were kept outside its file are back."""

    def _void_certificate(self) -> None:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def _check_fitted(self) -> None:
        """`check_is_fitted` builds the tags first, which takes as long as answering a row."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    def _generator(self) -> np.random.Generator:
        return generator_of(self.random_state)

    def _remember_columns(self, layout: Layout) -> None:
        self.n_features_in_ = layout.n_columns
        if layout.names:
            self.feature_names_in_ = np.array(layout.names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
