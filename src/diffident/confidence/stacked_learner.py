"""The learner that weighs evidence: the predictor's own score, second opinions and patterns of error."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from diffident.confidence import in_sample
from diffident.confidence.candidates import DISTILLED, RESIDUALS, Candidate, CandidateBuilder
from diffident.confidence.fit_data import FitData
from diffident.confidence.in_sample import Source
from diffident.confidence.measures import Measure
from diffident.confidence.predictions import CLASSES, NUMBERS, EvidenceInput, OutputSchema, Predictions
from diffident.confidence.scores import CREDIBLE_ODDS, EvidenceFeatures, ScoreReader
from diffident.confidence.stack import MARGIN, SCORE, Attempt, ForwardSelector, Stack
from diffident.core.stored_types import stored
from diffident.core.threads import map_threads
from diffident.guarantee.intervals import ResidualForecast
from diffident.table.inputs import Inputs
from diffident.table.labels import as_numbers

# With fewer errors than this (or right answers), nothing can be shown to beat the predictor's own score.
_FEWEST_ERRORS = 8
_WORTH_DISTILLING = 8000  # stored numbers
_NO_LOSS = 1.005
_CLEARLY_BETTER = 0.8  # a second opinion's error, as a share of the predictor's


@stored("StackedLearner", "output_schema=answers score_reader names evidence stack scales=units second_opinion")
@dataclass
class StackedLearner:
    answers: OutputSchema
    score_reader: ScoreReader | None
    names: list[str]
    evidence: list[Any]  # for each name; None for those that come from the scores
    stack: Stack
    units: np.ndarray
    second_opinion: dict[str, Any] | None

    @classmethod
    def fit(
        cls,
        fit_data: FitData,
        strangeness: np.ndarray,
        predictions: Predictions,
        classes: Any,
        measure: Measure,
        source: Source,
    ) -> tuple[StackedLearner, np.ndarray, ResidualForecast | None]:
        """Also return each row's held-out expected error, and its outlook if signed residuals paid."""
        rows, encoder, inputs, errors, is_probability, fitter, room = fit_data
        answers = OutputSchema.fit(rows.y, predictions, classes, measure.is_for_amounts)
        reader = None if predictions.scores is None else ScoreReader.fit(predictions.scores, errors.shape[1] > 1)
        cases = EvidenceInput(inputs, strangeness, predictions, answers)
        readings = _read_scores(reader, cases)

        weights = rows.weights / rows.weights.mean()
        units = np.ones(errors.shape[1]) if is_probability else np.average(errors, axis=0, weights=weights) + 1e-300
        n_telling = min(errors.sum(), (1 - errors).sum()) if is_probability else np.count_nonzero(errors)
        candidates: dict[str, Candidate] = {}
        builder = CandidateBuilder(cases, encoder, rows.y, errors / units, weights, is_probability, measure, fitter)
        if n_telling >= (_FEWEST_ERRORS if reader else 3):
            for candidate in builder.candidates():
                candidates[candidate.name], readings[candidate.name] = candidate, candidate.reading
        else:
            readings.pop(MARGIN, None)
        if source is not Source.UNSEEN:
            _check_rows_are_new(
                builder, candidates, readings.get(SCORE) if reader and reader.is_probability else None, source
            )

        sizes = {name: candidate.n_numbers for name, candidate in candidates.items()}
        codes, labels = (cases.codes, answers.truth_codes(rows.y)) if answers.kind == CLASSES else (None, None)
        selector = ForwardSelector(
            readings, sizes, errors / units, weights, rows.units, is_probability, codes, labels, fitter.n_jobs
        )
        chosen = selector.choose(list(readings))
        if room < math.inf or sum(sizes.get(name, 0) for name in chosen.names) > _WORTH_DISTILLING:
            chosen = _made_small(chosen, selector, builder, candidates, room)
        names, (stack, held_out) = chosen.names, selector.stack(chosen)
        evidence = map_threads(
            lambda name: candidates[name].finish() if name in candidates else None, names, fitter.n_jobs
        )
        better = _better_opinion(list(candidates.values()), errors.mean(axis=1))
        forecast = candidates[RESIDUALS].forecast if RESIDUALS in names else None
        return cls(answers, reader, names, evidence, stack, units, better), held_out * units, forecast

    def forecast(self, inputs: Inputs, strangeness: np.ndarray, predictions: Predictions) -> ResidualForecast | None:
        if RESIDUALS not in self.names:
            return None
        cases = EvidenceInput(inputs, strangeness, predictions, self.answers)
        _read_scores(self.score_reader, cases)
        return self.evidence[self.names.index(RESIDUALS)].forecast(cases)

    def expected(self, inputs: Inputs, strangeness: np.ndarray, predictions: Predictions) -> np.ndarray:
        cases = EvidenceInput(inputs, strangeness, predictions, self.answers)
        own = _read_scores(self.score_reader, cases)
        readings = [
            each.read(cases) if each else own[name] for name, each in zip(self.names, self.evidence, strict=True)
        ]
        expected = self.stack(readings, cases.codes if len(self.stack.pool) else None, len(strangeness))
        return expected if self.stack.is_probability else expected * self.units


def _check_rows_are_new(
    builder: CandidateBuilder, candidates: dict[str, Candidate], probabilities: EvidenceFeatures | None, source: Source
) -> None:
    cases, errors = builder.cases, builder.errors.max(axis=1)
    if (residuals := candidates.get(RESIDUALS)) and residuals.opinion is not None:
        truth = as_numbers(builder.y, "y").reshape(cases.numbers.shape)
        in_sample.check_disagreement(truth[:, 0], cases.numbers[:, 0], residuals.opinion[:, 0])
    if cases.answers.kind == NUMBERS:
        if source is Source.FROZEN and (builder.y.ravel() == cases.numbers.ravel()).mean() > 0.95:
            in_sample.check_exact_amounts(builder.share_unexplained())
        return
    if builder.measure.error != "failure":
        return
    n_by_scores = (
        0.0
        if probabilities is None
        else float(expit(-CREDIBLE_ODDS * np.sinh(probabilities.columns[:, 0, 0] / CREDIBLE_ODDS)).sum())
    )
    if not candidates and (source is Source.FROZEN or in_sample.are_too_few(errors.sum(), n_by_scores)):
        candidates = {each.name: each for each in builder.second_opinions()}  # errors were too few to need them
    counts = {name: each.opinion_errors.sum() for name, each in candidates.items() if each.opinion_errors is not None}
    if counts:
        best = candidates[min(counts, key=counts.__getitem__)]
        support, sureness = best.reading.columns[:, 0, 0], None if cases.sureness is None else cases.sureness[:, 0]
        if source is Source.FROZEN or (sureness is not None and in_sample.go_together(sureness, support)):
            in_sample.check_errors(errors.sum(), n_by_scores, counts[best.name], source)
            if sureness is not None and best.reading.log_p is not None:
                in_sample.check_disagreement(1 - errors, sureness, support)


def _made_small(
    full: Attempt, selector: ForwardSelector, builder: CandidateBuilder, candidates: dict[str, Candidate], room: float
) -> Attempt:
    """One small net in place of all models if held-out rows show no loss; or else the best that there is room for."""
    has_models = any(selector.sizes.get(name) for name in full.names)
    fits = selector.has_room(full.names, room)
    if not has_models or (fits and (RESIDUALS in full.names or builder.cases.inputs.is_wide)):
        return full  # intervals need the residuals, and a net on text is no smaller than its teachers
    if room and not builder.cases.inputs.is_wide:
        student = candidates[DISTILLED] = builder.distilled(selector.stack(full)[1])
        selector.readings[DISTILLED], selector.sizes[DISTILLED] = student.reading, student.n_numbers
    if not fits:
        return selector.choose(list(selector.readings), room)
    small = selector.choose(
        [name for name in selector.readings if name == DISTILLED or not selector.sizes.get(name)], room
    )
    return small if small.losses.sum() <= _NO_LOSS * full.losses.sum() else full


def _read_scores(reader: ScoreReader | None, cases: EvidenceInput) -> dict[str, EvidenceFeatures]:
    """The predictor's sureness alone, and its other views; they also become inputs for models of the errors."""
    if reader is None:
        return {}
    read = reader.read(cases)
    cases.sureness = read.columns[:, :, 0]
    return {
        SCORE: EvidenceFeatures(read.columns[:, :, :1], read.log_p),
        MARGIN: EvidenceFeatures(read.columns[:, :, 1:]),
    }


def _better_opinion(candidates: list[Candidate], errors: np.ndarray) -> dict[str, Any] | None:
    """The second opinion that would make clearly fewer errors than the predictor, if there is one."""
    opinions = {each.name: each.opinion_errors for each in candidates if each.opinion_errors is not None}
    if not opinions:
        return None
    name = min(opinions, key=lambda name: opinions[name].mean())
    gains = errors - opinions[name]
    if opinions[name].mean() > _CLEARLY_BETTER * errors.mean() or gains.sum() < 3 * np.sqrt(gains @ gains):
        return None
    return {"evidence": name, "error": float(opinions[name].mean()), "predictor_error": float(errors.mean())}
