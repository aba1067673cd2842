"""Learn when a pretrained sentiment model is wrong, from its answers alone. Needs: pip install transformers torch"""

import numpy as np
from reviews import REVIEWS
from transformers import pipeline

from diffident import ConfidenceModule
from diffident.metrics import coverage_at_error

texts, truth = np.random.default_rng(0).permutation(REVIEWS).T

black_box = pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
answers = black_box(texts.tolist(), batch_size=64)
labels, scores = (np.array([answer[key] for answer in answers]) for key in ("label", "score"))


def told(rows):
    return {"prediction": labels[rows], "scores": scores[rows]}


fitting, certifying, new = slice(700), slice(700, 1300), slice(1300, None)
module = ConfidenceModule(random_state=0).fit(texts[fitting], truth[fitting], **told(fitting))
module.certify(texts[certifying], truth[certifying], max_error=0.02, **told(certifying))

wrong, accepted = (labels != truth)[new], module.accept(texts[new], **told(new))
print(f"The black box is wrong on {wrong.mean():.1%} of new reviews. Evidence used: {', '.join(module.evidence_)}")
print(
    f"By its own score, {coverage_at_error(-scores[new], wrong, 0.02):.0%} could be answered at 2% error, in hindsight."
)
print(
    f"The module accepts {accepted.mean():.0%} under a promise of 2%; {wrong[accepted].mean():.1%} of those are wrong."
)
