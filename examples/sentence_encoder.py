"""Embeddings are just numeric input. Needs: pip install sentence-transformers

The tickets are generated from templates. New ones name their problem in words that training never saw.
"""

import itertools

import numpy as np
from sentence_transformers import SentenceTransformer

from diffident import ConfidentClassifier

PROBLEMS = {
    "billing": [
        "I was charged twice",
        "the invoice is wrong",
        "I want a refund",
        "you took too much money",
        "my payment failed",
        "the fee went up",
        "this bill is too high",
        "I need my cash returned",
    ],
    "login": [
        "I forgot my password",
        "my account is locked",
        "I cannot sign in",
        "the security code fails",
        "my username is rejected",
        "I get logged out",
        "my credentials do not work",
        "authentication keeps failing",
    ],
    "shipping": [
        "the parcel is late",
        "my order never came",
        "the courier lost it",
        "tracking shows nothing",
        "it went to another address",
        "the box arrived crushed",
        "where is my package",
        "delivery is delayed",
    ],
}
OPENINGS = ["", "Hello, ", "Hi team, ", "Urgent: ", "Sorry to bother you, ", "Once more: "]
CLOSINGS = [".", ", please help.", ". What now?", "!", ", thanks in advance."]


def tickets(which):
    rows = [
        (opening + problem + closing, team)
        for team, problems in PROBLEMS.items()
        for problem, opening, closing in itertools.product(problems[which], OPENINGS, CLOSINGS)
    ]
    texts, teams = np.array(rows).T
    return texts.tolist(), teams


(texts, teams), (new_texts, new_teams) = tickets(slice(6)), tickets(slice(6, None))
problem = np.arange(len(texts)) // (len(OPENINGS) * len(CLOSINGS))  # rewordings of one problem form a group
encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
for name, X, X_new in [("words", texts, new_texts), ("embeddings", encoder.encode(texts), encoder.encode(new_texts))]:
    model = ConfidentClassifier(random_state=0).fit(X, teams, groups=problem)
    error, expected = 1 - model.score(X_new, new_teams), model.predict_error(X_new).mean()
    print(f"From {name}: {error:.0%} wrong; it expected {expected:.0%}")
