"""Of the rows truly of a class, at most so many are accepted as another."""

from diffident.guarantee.promises.base import TruthPromise, promise_kind


@promise_kind("max_missed")
class MaxMissed(TruthPromise):
    example = 'To let at most 5% of the rows of class "fraud" through, pass max_missed={"fraud": 0.05}.'
    counted_rows, lost_rows = "the rows that are truly {}", "accepted as another class"
    counts_class = True
