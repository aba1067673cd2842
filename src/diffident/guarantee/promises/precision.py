"""Of the accepted answers of a class, at least so many are right."""

from diffident.guarantee.promises.base import AnswerPromise, as_percent, promise_kind


@promise_kind("min_precision")
class MinPrecision(AnswerPromise):
    example = 'For 95% of the accepted answers "fraud" to be right, pass min_precision={"fraud": 0.95}.'
    counted_rows, lost_rows = "the accepted answers {}", "wrong"

    @property
    def rate(self) -> float:
        return 1 - self.limit

    def limit_at(self, rate: float) -> float:
        return 1 - rate

    @property
    def claim(self) -> str:
        return f"at least {as_percent(self.limit)} of {self.counted} are right"
