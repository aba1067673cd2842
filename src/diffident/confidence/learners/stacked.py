"""The learner that weighs evidence: the predictor's own score, second opinions and patterns of error."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from diffident.confidence import in_sample
from diffident.confidence.evidence.base import PROPOSERS, Candidate, Evidence, EvidenceData, EvidenceInput
from diffident.confidence.evidence.opinions import second_opinions
from diffident.confidence.evidence.patterns import DISTILLED, distilled
from diffident.confidence.in_sample import Source
from diffident.confidence.learners import FitData, Learner, LearnerFit, LearnerInput, SecondOpinion
from diffident.confidence.output_schema import OutputSchema
from diffident.confidence.predictions import CLASSES, NUMBERS
from diffident.confidence.scores import CREDIBLE_ODDS, EvidenceFeatures, ScoreReader
from diffident.confidence.stack import MARGIN, SCORE, Attempt, ForwardSelector, Stack, falling_stack
from diffident.core.stored_types import stored
from diffident.guarantee.intervals import ResidualForecast
from diffident.table.labels import as_numbers

# With fewer errors than this (or right answers), nothing can be shown to beat the predictor's own score.
_FEWEST_ERRORS = 8
_WORTH_DISTILLING = 8000  # stored numbers
_NO_LOSS = 1.005
_CLEARLY_BETTER = 0.8  # a second opinion's error, as a share of the predictor's
_CELLS_PER_CHUNK = 2_000_000


@stored("StackedLearner", "output_schema=schema score_reader names evidence stack scales second_opinion")
@dataclass
class StackedLearner(Learner):
    schema: OutputSchema
    score_reader: ScoreReader | None
    names: list[str]
    evidence: list[Evidence | None]  # for each name; None for those that come from the scores
    stack: Stack
    scales: np.ndarray  # of each output's errors
    second_opinion: SecondOpinion | None

    @classmethod
    def fit(cls, fit_data: FitData) -> LearnerFit:
        rows, errors, is_probability, fitter = fit_data.rows, fit_data.errors, fit_data.is_probability, fit_data.fitter
        data, reader, scales = _evidence_data(fit_data)
        given, schema, weights = data.given, data.given.output_schema, data.weights
        pieces = _score_features(given)
        n_telling = min(errors.sum(), (1 - errors).sum()) if is_probability else np.count_nonzero(errors)
        candidates: dict[str, Candidate] = {}
        if n_telling >= (_FEWEST_ERRORS if reader else 3):
            candidates = data.candidates(PROPOSERS)
        else:
            pieces.pop(MARGIN, None)
        if fit_data.source is not Source.UNSEEN:
            _check_rows_are_new(data, candidates, bool(reader and reader.is_probability), fit_data.source)

        pieces |= {name: candidate.features for name, candidate in candidates.items()}
        sizes = {name: candidate.n_numbers for name, candidate in candidates.items()}
        codes, labels = (given.codes, schema.truth_codes(rows.y)) if data.truth_kind == CLASSES else (None, None)
        selector = ForwardSelector(
            pieces, sizes, data.errors, weights, rows.units, is_probability, codes, labels, fitter.n_jobs
        )
        chosen = selector.choose(list(pieces))
        if fit_data.room < math.inf or sum(sizes.get(name, 0) for name in chosen.names) > _WORTH_DISTILLING:
            chosen = _made_small(chosen, selector, data, candidates, fit_data.room)
        stack, held_out = selector.stack(chosen)
        kept = [name for name in chosen.names if name in candidates]
        evidence = dict(zip(kept, data.run([candidates[name].finish for name in kept]), strict=True))
        better = _better_opinion(list(candidates.values()), errors.mean(axis=1))
        learner = cls(schema, reader, chosen.names, list(map(evidence.get, chosen.names)), stack, scales, better)
        return LearnerFit(learner, held_out * scales, _forecast_among(chosen, candidates))

    @classmethod
    def fit_score_alone(cls, fit_data: FitData) -> LearnerFit:
        """Whatever the errors are, a surer answer is a safer one. So the same rows may certify a threshold."""
        if fit_data.given.predictions.scores is None or not fit_data.is_probability or fit_data.errors.shape[1] > 1:
            raise ValueError('learner="score" needs scores=, and errors that are failures of whole rows.')
        data, reader, scales = _evidence_data(fit_data)
        if fit_data.source is not Source.UNSEEN:
            candidates = data.candidates([second_opinions])
            _check_rows_are_new(data, candidates, bool(reader and reader.is_probability), fit_data.source)
        score = _score_features(data.given)[SCORE]
        stack = falling_stack(score, data.errors[:, 0], data.weights)
        learner = cls(data.given.output_schema, reader, [SCORE], [None], stack, scales, None)
        return LearnerFit(learner, learner.expected(fit_data.given))

    @property
    def output_schema(self) -> OutputSchema:
        return self.schema

    @property
    def evidence_by_name(self) -> dict[str, object]:
        return dict(zip(self.names, self.evidence, strict=True))

    @property
    def better_opinion(self) -> SecondOpinion | None:
        return self.second_opinion

    def forecast(self, given: LearnerInput) -> ResidualForecast | None:
        self.schema.check(given.predictions)
        read = EvidenceInput(given.inputs, given.strangeness, given.predictions, self.schema, self.score_reader)
        return next(filter(None, (each.forecast(read) for each in self.evidence if each)), None)

    def expected(self, given: LearnerInput) -> np.ndarray:
        table, _, predictions, inputs, strangeness = given
        schema, reader = self.schema, self.score_reader
        schema.check(predictions)
        step = _CELLS_PER_CHUNK // (inputs.dense.shape[1] + 4 * len(schema.classes) + 20) + 1
        if table.n_rows <= step:
            return self._weigh(EvidenceInput(inputs, strangeness, predictions, schema, reader))
        chunks = (slice(start, start + step) for start in range(0, table.n_rows, step))
        parts = (EvidenceInput(inputs.take(at), strangeness[at], predictions.take(at), schema, reader) for at in chunks)
        return np.concatenate(list(map(self._weigh, parts)))

    def _weigh(self, given: EvidenceInput) -> np.ndarray:
        own = _score_features(given)
        pieces = [each.read(given) if each else own[name] for name, each in zip(self.names, self.evidence, strict=True)]
        expected = self.stack(pieces, given.codes, len(given.strangeness))
        return expected if self.stack.is_probability else expected * self.scales


def _evidence_data(fit_data: FitData) -> tuple[EvidenceData, ScoreReader | None, np.ndarray]:
    """Also how the scores are read, and the scale of each output's errors."""
    rows, errors, is_probability, fitter = fit_data.rows, fit_data.errors, fit_data.is_probability, fit_data.fitter
    _, _, predictions, inputs, strangeness = fit_data.given
    schema = OutputSchema.fit(rows.y, predictions, fit_data.classes, fit_data.measure.is_for_amounts)
    reader = None if predictions.scores is None else ScoreReader.fit(predictions.scores, errors.shape[1] > 1)
    given = EvidenceInput(inputs, strangeness, predictions, schema, reader)
    weights = rows.weights / rows.weights.mean()
    scales = np.ones(errors.shape[1]) if is_probability else np.average(errors, axis=0, weights=weights) + 1e-300
    data = EvidenceData(
        given,
        fit_data.encoder,
        rows.y,
        errors / scales,
        weights,
        is_probability,
        fit_data.measure,
        fitter,
        fit_data.is_pooled,
    )
    return data, reader, scales


def _score_features(given: EvidenceInput) -> dict[str, EvidenceFeatures]:
    """The predictor's sureness alone, and its other views."""
    if (read := given.score_features) is None:
        return {}
    return {
        SCORE: EvidenceFeatures(read.columns[:, :, :1], read.log_p),
        MARGIN: EvidenceFeatures(read.columns[:, :, 1:]),
    }


def _forecast_among(chosen: Attempt, candidates: dict[str, Candidate]) -> ResidualForecast | None:
    return next(filter(None, (candidates[name].forecast for name in chosen.names if name in candidates)), None)


def _check_rows_are_new(
    data: EvidenceData, candidates: dict[str, Candidate], has_probabilities: bool, source: Source
) -> None:
    given, errors = data.given, data.errors.max(axis=1)
    if data.truth_kind == NUMBERS:
        truth = as_numbers(data.y, "y").reshape(given.numbers.shape)
        for opinion in (each.opinion for each in candidates.values() if each.opinion is not None):
            in_sample.check_disagreement(truth[:, 0], given.numbers[:, 0], opinion[:, 0])
        if source is Source.FROZEN and (truth == given.numbers).mean() > 0.95:
            in_sample.check_exact_amounts(_share_unexplained(data, truth))
        return
    if data.measure.error != "failure":
        return
    sureness, n_by_scores = None if given.sureness is None else given.sureness[:, 0], 0.0
    if has_probabilities and sureness is not None:
        n_by_scores = float(expit(-CREDIBLE_ODDS * np.sinh(sureness / CREDIBLE_ODDS)).sum())
    if not candidates and (source is Source.FROZEN or in_sample.are_too_few(errors.sum(), n_by_scores)):
        candidates = data.candidates([second_opinions])  # errors were too few to need them
    counts = {name: each.opinion_errors.sum() for name, each in candidates.items() if each.opinion_errors is not None}
    if counts:
        best = candidates[min(counts, key=counts.__getitem__)]
        support = best.features.columns[:, 0, 0]
        if source is Source.FROZEN or (sureness is not None and in_sample.go_together(sureness, support)):
            in_sample.check_errors(errors.sum(), n_by_scores, counts[best.name], source)
            if sureness is not None and best.features.log_p is not None:
                in_sample.check_disagreement(1 - errors, sureness, support)


def _share_unexplained(data: EvidenceData, truth: np.ndarray) -> float:
    """Of the variance of the amounts, by a net that learns them from the inputs."""
    if not data.has_rows_for_models or not data.given.inputs.dense.shape[1]:
        return 0.0
    scaled = (truth - truth.mean(axis=0)) / (truth.std(axis=0) + 1e-300)
    outputs = data.fitter.spawn().net(data.task(data.given.inputs, "squared", scaled), "mlp", 64).outputs
    return float(np.mean((outputs - scaled) ** 2))


def _made_small(
    full: Attempt, selector: ForwardSelector, data: EvidenceData, candidates: dict[str, Candidate], room: float
) -> Attempt:
    """One small net in place of all models if held-out rows show no loss; or else the best that there is room for."""
    has_models = any(selector.sizes.get(name) for name in full.names)
    fits = selector.has_room(full.names, room)
    if not has_models or (fits and (_forecast_among(full, candidates) or data.given.inputs.is_wide)):
        return full  # intervals need the residuals, and a net on text is no smaller than its teachers
    if room and not data.given.inputs.is_wide:
        student = candidates[DISTILLED] = distilled(data, selector.stack(full)[1])
        selector.pieces[DISTILLED], selector.sizes[DISTILLED] = student.features, student.n_numbers
    if not fits:
        return selector.choose(list(selector.pieces), room)
    small = selector.choose(
        [name for name in selector.pieces if name == DISTILLED or not selector.sizes.get(name)], room
    )
    return small if small.losses.sum() <= _NO_LOSS * full.losses.sum() else full


def _better_opinion(candidates: list[Candidate], errors: np.ndarray) -> SecondOpinion | None:
    """The second opinion that would make clearly fewer errors than the predictor, if there is one."""
    opinions = {each.name: each.opinion_errors for each in candidates if each.opinion_errors is not None}
    if not opinions:
        return None
    name = min(opinions, key=lambda name: opinions[name].mean())
    gains = errors - opinions[name]
    if opinions[name].mean() > _CLEARLY_BETTER * errors.mean() or gains.sum() < 3 * np.sqrt(gains @ gains):
        return None
    return {"evidence": name, "error": float(opinions[name].mean()), "predictor_error": float(errors.mean())}
