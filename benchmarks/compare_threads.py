"""The default fit on two threads against one, by the wall clock. The machine must be otherwise idle."""

import timeit

from common import show

from diffident import ConfidentClassifier


def seconds(data, n_jobs):
    return timeit.timeit(lambda: ConfidentClassifier(random_state=0, n_jobs=n_jobs).fit(data.X, data.y), number=1)


def run(options):
    rows = {}
    for data in options.datasets("classification", "text"):
        one, two = seconds(data, 1), seconds(data, 2)
        rows[data.name] = {"seconds on one": one, "on two": two, "times faster": one / two}
    show("`ConfidentClassifier().fit` on two threads", rows, ["times faster"])
