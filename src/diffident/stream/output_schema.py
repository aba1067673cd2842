"""Reading one answer, its scores and its label: a class, a number, or several outputs."""

import functools
import math
import struct
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from diffident.confidence.measures import Measure
from diffident.core.stored_types import stored
from diffident.stream.positions import fill_vacancy, vacated
from diffident.table.cells import as_answer, as_text, is_missing, is_number
from diffident.table.vocabulary import MIN_ROWS_AS_TEXT, digest, is_secret

MOST_OUTPUTS = 1000
MOST_CLASSES = 256  # further labels share codes; whether an answer is wrong does not depend on codes
_MOST_UNLIKE = 20
_PLAIN = {str, bool, int, float, type(None)}
_SEVERAL = (dict, list, tuple, np.ndarray)
_LEAST_PROBABILITY = 1e-12
_NAN = math.nan
_WILD = 1e100  # stands in for the distance of an answer that is absent or not finite
_pack_one, _pack_three = struct.Struct("d").pack, struct.Struct("3d").pack
_RIGHT, _WRONG, _PACKED_RIGHT, _PACKED_WRONG = [0.0], [1.0], _pack_one(0), _pack_one(1)


@dataclass(slots=True)
class Outcome:
    errors: list[float]  # one, or one per output; NaN for an output with no label
    packed: bytes  # the errors, then any residuals
    code: int  # of the true class, or -1


@functools.lru_cache(maxsize=1 << 12, typed=True)
def _spelling(label: object) -> int:
    """Labels that a table's errors count as equal, such as 7 and "7", get one digest."""
    return digest(as_answer(as_text(label)))


def plain(answer: Any) -> Any:
    """A copy that the caller cannot change afterwards, and that `==` compares as a whole."""
    if type(answer) in _PLAIN:
        return answer
    if isinstance(answer, Mapping):
        return {name: plain(value) for name, value in answer.items()}
    answer = answer.tolist() if hasattr(answer, "tolist") else answer
    return [plain(value) for value in answer] if isinstance(answer, list | tuple) else answer


def plain_scores(scores: Any) -> Any:
    """`plain`, but a pandas Series keeps the classes in its index."""
    return plain(dict(scores.items()) if hasattr(scores, "items") else scores)


def has_label(y: object) -> bool:
    if type(y) in _PLAIN:
        return y is not None and y == y and y != ""
    if isinstance(y, dict | list):
        return any(map(has_label, y.values() if isinstance(y, dict) else y))
    return not is_missing(y)


def _by_output(answer: object) -> dict[Hashable, Any]:
    return answer if isinstance(answer, dict) else dict(enumerate(answer)) if isinstance(answer, list) else {0: answer}


def _own_score(scores: Mapping[Hashable, float], answer: object) -> float | None:
    """That of the answer's class, however its key is spelled: JSON turns the class 7 into "7"."""
    if answer.__hash__ is None:
        return None
    if answer in scores:
        return scores[answer]
    return next((score for label, score in scores.items() if _spelling(label) == _spelling(answer)), None)


def _as_float(value: Any) -> float:
    return float(value) if is_number(value) else _NAN


@stored("StreamOutputSchema", "has_classes is_keyed codes outputs are_probabilities n_rows n_unlike", is_stream=True)
@dataclass
class StreamOutputSchema:
    """What the answers have turned out to be. The first label settles whether they are classes."""

    has_classes: bool | None = None
    is_keyed: bool = False  # whether several outputs come as a dict, and not in a row
    codes: dict[int, int] = field(default_factory=dict)  # of classes, by their digests
    outputs: dict[Hashable, int] = field(default_factory=dict)  # positions by name
    are_probabilities: bool = True  # until a score falls outside [0, 1]
    n_rows: dict[int, int] = field(default_factory=dict)  # by a label's digest, until it is common enough to save
    n_unlike: int = -1  # the first rows, while every answer is of another form than its label; -1 after that

    def without_rare(self) -> tuple[StreamOutputSchema, list[int]]:
        """Without the labels that are rare or secret. Also return their codes."""
        rare = [code for spelling, code in self.codes.items() if spelling in self.n_rows]
        return replace(self, codes=vacated(self.codes, rare), n_rows={}), rare

    def code(self, label: object) -> int:
        try:
            spelling = _spelling(label)
        except TypeError:  # an open-ended answer that only the user's function can judge
            return -1
        code = self.codes.get(spelling, -1)
        return spelling % MOST_CLASSES if code < 0 and len(self.codes) >= MOST_CLASSES else code

    def meta_features(self, prediction: object, scores: object) -> bytes:
        """For each output: the log odds of the answer, its score, and the answer or its class."""
        if self.has_classes is not False:
            is_unread = self.has_classes is None and isinstance(prediction, _SEVERAL)
            (odds, score), code = self._odds_and_score(prediction, None if is_unread else scores), self.code(prediction)
            return _pack_three(odds, score, code if code >= 0 else _NAN)
        if type(prediction) is float and len(self.outputs) == 1:
            return _pack_three(*self._odds_and_score(prediction, scores), prediction)
        answers = _by_output(prediction)
        each = _by_output(plain(scores)) if isinstance(prediction, _SEVERAL) and isinstance(scores, _SEVERAL) else None
        features: list[float] = []
        for name in self.outputs:
            answer = answers.get(name)
            given: Any = scores if each is None else each.get(name)
            if each is not None and answer == 0 and is_number(given) and 0 <= given <= 1:
                given = 1 - given  # one probability per label is that of the label being there
            features += *self._odds_and_score(answer, given), _as_float(answer)
        return struct.pack(f"{len(features)}d", *features)

    def _odds_and_score(self, answer: object, scores: object) -> tuple[float, float]:
        if scores is None:
            return _NAN, _NAN
        if type(scores) is dict and self.are_probabilities:  # the usual case, in a third of the time
            try:
                own, total = scores[answer], sum(scores.values())
                if 0 <= own <= total and abs(total - 1) < 1e-9:
                    return math.log((own + _LEAST_PROBABILITY) / (total - own + _LEAST_PROBABILITY)), own
            except KeyError, TypeError:
                pass
        try:
            if type(scores) is dict or isinstance(scores, Mapping):
                given = _own_score(scores, answer)
                every = sorted(scores.values())
            else:
                given, every = None, sorted(np.ravel(np.asarray(scores, np.float64)).tolist())
            if not every:
                return _NAN, _NAN
            top = float(every[-1])
            own = top if given is None else float(given)
        except TypeError, ValueError:
            raise ValueError(f"scores={scores!r:.60} is not a number, or a dict from class to number.") from None
        if every[0] < 0 or top > 1 + 1e-6:
            self.are_probabilities = False
        if not self.are_probabilities:
            return _NAN, own - (0.0 if len(every) == 1 else every[-2] if own == top else top)
        rest = sum(every[:-1]) + (top - own) if len(every) > 1 else 1 - own
        return math.log((own + _LEAST_PROBABILITY) / (abs(rest) + _LEAST_PROBABILITY)), own

    def judge(self, measure: Measure, y: Any, prediction: Any, is_bounded: bool) -> Outcome | None:
        """None if there is no error to learn. Nothing changes if the pair is refused."""
        is_several = y.__hash__ is None
        if self.has_classes and not is_several and measure.error == "failure":
            spelling = _spelling(y)
            is_right = prediction.__hash__ is not None and spelling == _spelling(prediction)
            if self.n_unlike >= 0:
                self._check_coding(y, prediction, is_right)
            code = self.codes.get(spelling)
            if code is None or spelling in self.n_rows:
                return self._class_outcome(y, float(not is_right))
            return Outcome(_RIGHT, _PACKED_RIGHT, code) if is_right else Outcome(_WRONG, _PACKED_WRONG, code)
        is_one_amount = type(y) is type(prediction) is float and len(self.outputs) == 1 and 0 in self.outputs
        if is_one_amount and abs(residual := y - prediction) < _WILD and not callable(measure.error):
            error = measure.of_differences(np.array([[residual]])).item()
            return Outcome([error], struct.pack("2d", error, residual), -1)
        if prediction is None and measure.error != "failure":
            return None
        has_classes = self._are_classes(measure, y) if self.has_classes is None else self.has_classes
        if callable(measure.error):
            errors = _called(measure, y, prediction)
            if is_bounded and (total := sum(errors.values())) > 1:
                raise ValueError(f"The error function gave {total:g}. With max_error, errors must be from 0 to 1.")
            if has_classes:
                self.has_classes = True
                return self._class_outcome(y, sum(errors.values()))
        elif has_classes and not is_several:
            self.has_classes = True
            return self.judge(measure, y, prediction, is_bounded)
        if has_classes or (prediction is not None and is_several != isinstance(prediction, _SEVERAL)):
            raise ValueError(
                f"y={y!r:.60} and prediction={prediction!r:.60} must have the same form, and keep it: "
                "one value each, or a dict or list with a value for each output."
            )
        return self._outcome_of_outputs(measure, y, prediction, errors if callable(measure.error) else None)

    def _check_coding(self, y: object, prediction: object, is_right: bool) -> None:
        if prediction is None:
            return
        if is_right or _form(prediction) == _form(y) or self.code(prediction) >= 0:
            self.n_unlike = -1
        elif self.n_unlike < _MOST_UNLIKE:
            self.n_unlike += 1
        else:
            raise ValueError(
                f"No answer so far could have been right: prediction={prediction!r:.60} is not a class like "
                f"y={y!r:.60}. Give the predicted class as prediction=, spelled as in y, and any probability as "
                "scores=. For amounts, say how far off is still right with tolerance=."
            )

    @staticmethod
    def _are_classes(measure: Measure, y: object) -> bool:
        if callable(measure.error):
            numbers = all(map(is_number, _by_output(y).values())) if isinstance(y, _SEVERAL) else isinstance(y, float)
            return not numbers and not measure.per_output
        return measure.error == "failure" and not measure.tolerance and not isinstance(y, _SEVERAL)

    def _class_outcome(self, y: object, error: float) -> Outcome:
        code = self.code(y)
        if y.__hash__ is not None:
            spelling = _spelling(y)
            if code < 0:
                if not fill_vacancy(self.codes, spelling):
                    self.codes[spelling] = len(self.codes)
                code, self.n_rows[spelling] = self.codes[spelling], 0
            if spelling in self.n_rows and not is_secret(as_text(y)):
                self.n_rows[spelling] += 1
                if self.n_rows[spelling] >= MIN_ROWS_AS_TEXT:
                    del self.n_rows[spelling]
        return Outcome([error], _pack_one(error), code)

    def _outcome_of_outputs(
        self, measure: Measure, y: object, prediction: object, called: dict[Hashable, float] | None
    ) -> Outcome | None:
        truths, answers = _by_output(y), {} if prediction is None else _by_output(prediction)
        if isinstance(y, list) and prediction is not None and len(truths) != len(answers):
            raise ValueError(f"y has {len(truths)} outputs and prediction has {len(answers)}; they must match.")
        names = [*self.outputs, *sorted((name for name in truths if name not in self.outputs), key=_order)]
        if len(names) > MOST_OUTPUTS:
            raise ValueError(f"y has brought the outputs to {len(names):,}, past the limit of {MOST_OUTPUTS:,}.")
        residuals = [_residual(measure, truths.get(name), answers.get(name)) for name in names]
        known = [residual for residual in residuals if residual == residual]
        if called is not None:
            errors = [called.get(name, _NAN) for name in names] if measure.per_output else [sum(called.values())]
        elif not known:
            return None
        elif measure.per_output:
            sizes = measure.of_differences(np.array([residuals]))[0].tolist()
            errors = [size if residual == residual else _NAN for size, residual in zip(sizes, residuals, strict=True)]
        else:
            errors = measure.of_differences(np.array([known]))[0].tolist()
        self.has_classes, self.is_keyed = False, isinstance(y, dict)
        if len(names) > len(self.outputs):
            self.outputs = {name: at for at, name in enumerate(names)}
        residuals = [residual if abs(residual) < _WILD else _NAN for residual in residuals]
        return Outcome(errors, struct.pack(f"{len(errors) + len(names)}d", *errors, *residuals), -1)


def _form(label: object) -> str:
    try:
        return "whole" if float(as_answer(as_text(label))).is_integer() else "fraction"
    except ValueError:
        return "name"


def _order(name: Any) -> tuple[bool, float | str]:
    return (False, name) if is_number(name) else (True, str(name))


def _residual(measure: Measure, truth: Any, answer: Any) -> float:
    """`truth - answer`; between categories, 1 if they differ. NaN if there is nothing to learn."""
    if not has_label(truth):
        return _NAN
    if is_number(truth) and is_number(answer) and abs(residual := float(truth) - float(answer)) < _WILD:
        return residual
    if callable(measure.error):
        return _NAN
    if measure.error == "failure" and not measure.tolerance:
        return float(_spelling(truth) != _spelling(answer))
    for name, value in (("y", truth), ("prediction", answer)):
        if not (is_number(value) or is_missing(value)) or (name == "y" and math.isinf(value)):
            raise ValueError(f"{name} has {value!r:.60}, but this error is measured between finite numbers.")
    return _WILD if measure.error == "failure" else _NAN


def _called(measure: Measure, y: object, prediction: object) -> dict[Hashable, float]:
    """The user's function, given one row; lists are given as arrays."""
    assert callable(measure.error)
    given = plain(measure.error(*(np.array(each) if isinstance(each, list) else each for each in (y, prediction))))
    errors = _by_output(given)
    if not all(is_number(error) and 0 <= error < math.inf for error in errors.values()):
        raise ValueError(f"The error function gave {given!r:.60}; errors are finite and 0 or more.")
    return {name: float(error) for name, error in errors.items()}
