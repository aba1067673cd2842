"""Label reviews as a pretrained model would, with few calls of it. Needs: pip install transformers torch"""

import numpy as np
from reviews import REVIEWS
from transformers import pipeline

from diffident import annotate

sentiment = pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")


def labeller(texts):
    return [answer["label"] for answer in sentiment(texts, batch_size=64)]


texts, truth = map(list, zip(*REVIEWS, strict=True))
result = annotate(texts, labeller, max_error=0.03, random_state=0, verbose=1)
print(f"Labelled {len(texts):,} reviews with {result.n_calls:,} calls. {result.certificate}")

print("Checking, which a real job would not pay for:")
print(f"  {np.mean(result.labels != np.array(labeller(texts))):.1%} of the labels differ from the labeller's.")
print(f"  {np.mean(result.labels != np.array(truth)):.1%} differ from the truth, which the promise does not cover.")
