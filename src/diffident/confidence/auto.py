"""The learner that weighs evidence: the predictor's own score, second opinions and patterns of error."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from diffident.confidence import in_sample
from diffident.confidence.candidates import DISTILLED, RESIDUALS, Candidate, Gatherer
from diffident.confidence.cases import CLASSES, NUMBERS, Answers, Cases, Said
from diffident.confidence.in_sample import Source
from diffident.confidence.lesson import Lesson
from diffident.confidence.measures import Measure
from diffident.confidence.scores import CREDIBLE_ODDS, Reading, ScoreReader
from diffident.confidence.stack import MARGIN, SCORE, Attempt, Stack, Weigher
from diffident.guarantee.intervals import Outlook
from diffident.table.inputs import Inputs
from diffident.table.labels import as_numbers
from diffident.threads import map_threads

# With fewer errors than this (or right answers), nothing can be shown to beat the predictor's own score.
_FEWEST_ERRORS = 8
_WORTH_DISTILLING = 8000  # stored numbers
_NO_LOSS = 1.005
_CLEARLY_BETTER = 0.8  # a second opinion's error, as a share of the predictor's


@dataclass
class Auto:
    answers: Answers
    score_reader: ScoreReader | None
    names: list[str]
    evidence: list[Any]  # for each name; None for those that come from the scores
    stack: Stack
    units: np.ndarray
    second_opinion: dict[str, Any] | None

    @classmethod
    def fit(
        cls, lesson: Lesson, strangeness: np.ndarray, said: Said, classes: Any, measure: Measure, source: Source
    ) -> tuple[Auto, np.ndarray, Outlook | None]:
        """Also return each row's held-out expected error, and its outlook if signed residuals paid."""
        rows, encoder, inputs, errors, is_probability, fitter, room = lesson
        answers = Answers.fit(rows.y, said, classes, measure.is_for_amounts)
        reader = None if said.scores is None else ScoreReader.fit(said.scores, errors.shape[1] > 1)
        cases = Cases(inputs, strangeness, said, answers)
        readings = _read_scores(reader, cases)

        weights = rows.weights / rows.weights.mean()
        units = np.ones(errors.shape[1]) if is_probability else np.average(errors, axis=0, weights=weights) + 1e-300
        n_telling = min(errors.sum(), (1 - errors).sum()) if is_probability else np.count_nonzero(errors)
        candidates: dict[str, Candidate] = {}
        gatherer = Gatherer(cases, encoder, rows.y, errors / units, weights, is_probability, measure, fitter)
        if n_telling >= (_FEWEST_ERRORS if reader else 3):
            for candidate in gatherer.candidates():
                candidates[candidate.name], readings[candidate.name] = candidate, candidate.reading
        else:
            readings.pop(MARGIN, None)
        if source is not Source.UNSEEN:
            _check_rows_are_new(
                gatherer, candidates, readings.get(SCORE) if reader and reader.is_probability else None, source
            )

        sizes = {name: candidate.n_numbers for name, candidate in candidates.items()}
        codes, labels = (cases.codes, answers.truth_codes(rows.y)) if answers.kind == CLASSES else (None, None)
        weigher = Weigher(
            readings, sizes, errors / units, weights, rows.units, is_probability, codes, labels, fitter.n_jobs
        )
        chosen = weigher.choose(list(readings))
        if room < math.inf or sum(sizes.get(name, 0) for name in chosen.names) > _WORTH_DISTILLING:
            chosen = _made_small(chosen, weigher, gatherer, candidates, room)
        names, (stack, held_out) = chosen.names, weigher.stack(chosen)
        evidence = map_threads(
            lambda name: candidates[name].finish() if name in candidates else None, names, fitter.n_jobs
        )
        better = _better_opinion(list(candidates.values()), errors.mean(axis=1))
        outlook = candidates[RESIDUALS].outlook if RESIDUALS in names else None
        return cls(answers, reader, names, evidence, stack, units, better), held_out * units, outlook

    def outlook(self, inputs: Inputs, strangeness: np.ndarray, said: Said) -> Outlook | None:
        if RESIDUALS not in self.names:
            return None
        cases = Cases(inputs, strangeness, said, self.answers)
        _read_scores(self.score_reader, cases)
        return self.evidence[self.names.index(RESIDUALS)].outlook(cases)

    def expected(self, inputs: Inputs, strangeness: np.ndarray, said: Said) -> np.ndarray:
        cases = Cases(inputs, strangeness, said, self.answers)
        own = _read_scores(self.score_reader, cases)
        readings = [
            each.read(cases) if each else own[name] for name, each in zip(self.names, self.evidence, strict=True)
        ]
        expected = self.stack(readings, cases.codes if len(self.stack.pool) else None, len(strangeness))
        return expected if self.stack.is_probability else expected * self.units


def _check_rows_are_new(
    gatherer: Gatherer, candidates: dict[str, Candidate], probabilities: Reading | None, source: Source
) -> None:
    cases, errors = gatherer.cases, gatherer.errors.max(axis=1)
    if (residuals := candidates.get(RESIDUALS)) and residuals.opinion is not None:
        truth = as_numbers(gatherer.y, "y").reshape(cases.numbers.shape)
        in_sample.check_disagreement(truth[:, 0], cases.numbers[:, 0], residuals.opinion[:, 0])
    if cases.answers.kind == NUMBERS:
        if source is Source.FROZEN and (gatherer.y.ravel() == cases.numbers.ravel()).mean() > 0.95:
            in_sample.check_exact_amounts(gatherer.share_unexplained())
        return
    if gatherer.measure.error != "failure":
        return
    n_by_scores = (
        0.0
        if probabilities is None
        else float(expit(-CREDIBLE_ODDS * np.sinh(probabilities.columns[:, 0, 0] / CREDIBLE_ODDS)).sum())
    )
    if not candidates and (source is Source.FROZEN or in_sample.are_too_few(errors.sum(), n_by_scores)):
        candidates = {each.name: each for each in gatherer.second_opinions()}  # errors were too few to need them
    counts = {name: each.opinion_errors.sum() for name, each in candidates.items() if each.opinion_errors is not None}
    if counts:
        best = candidates[min(counts, key=counts.__getitem__)]
        support, sureness = best.reading.columns[:, 0, 0], None if cases.sureness is None else cases.sureness[:, 0]
        if source is Source.FROZEN or (sureness is not None and in_sample.go_together(sureness, support)):
            in_sample.check_errors(errors.sum(), n_by_scores, counts[best.name], source)
            if sureness is not None and best.reading.log_p is not None:
                in_sample.check_disagreement(1 - errors, sureness, support)


def _made_small(
    full: Attempt, weigher: Weigher, gatherer: Gatherer, candidates: dict[str, Candidate], room: float
) -> Attempt:
    """One small net in place of all models if held-out rows show no loss; or else the best that there is room for."""
    has_models = any(weigher.sizes.get(name) for name in full.names)
    fits = weigher.has_room(full.names, room)
    if not has_models or (fits and (RESIDUALS in full.names or gatherer.cases.inputs.is_wide)):
        return full  # intervals need the residuals, and a net on text is no smaller than its teachers
    if room and not gatherer.cases.inputs.is_wide:
        student = candidates[DISTILLED] = gatherer.distilled(weigher.stack(full)[1])
        weigher.readings[DISTILLED], weigher.sizes[DISTILLED] = student.reading, student.n_numbers
    if not fits:
        return weigher.choose(list(weigher.readings), room)
    small = weigher.choose(
        [name for name in weigher.readings if name == DISTILLED or not weigher.sizes.get(name)], room
    )
    return small if small.losses.sum() <= _NO_LOSS * full.losses.sum() else full


def _read_scores(reader: ScoreReader | None, cases: Cases) -> dict[str, Reading]:
    """The predictor's sureness alone, and its other views; they also become inputs for models of the errors."""
    if reader is None:
        return {}
    read = reader.read(cases)
    cases.sureness = read.columns[:, :, 0]
    return {SCORE: Reading(read.columns[:, :, :1], read.log_p), MARGIN: Reading(read.columns[:, :, 1:])}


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
