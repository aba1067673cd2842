"""Put a small model in front of a pretrained one, with no labels at all. Needs: pip install transformers torch

The promise is agreement: at most 2% of the cascade's answers differ from what the large model would have said.
"""

import numpy as np
from reviews import REVIEWS
from transformers import pipeline

from diffident import Cascade, ConfidentClassifier

sentiment = pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")


def large(texts):
    print(f"  The large model is asked about {len(texts):,} texts.")
    return [answer["label"] for answer in sentiment(list(texts), batch_size=64)]


texts = np.random.default_rng(0).permutation([text for text, _ in REVIEWS]).tolist()
past, new = texts[:1200], texts[1200:]

print("Fitting:")
cascade = Cascade([("small", ConfidentClassifier()), ("large", large)], max_error=0.02, random_state=0).fit(past)
print("Answering:")
answers = cascade.decide(new)
print("Checking, which a real job would not pay for:")
differs = answers.prediction != np.array(large(new))
print(f"Calls saved: {np.mean(answers.stage == 'small'):.0%}. Answers that differ: {differs.mean():.1%}.")
