"""Short reviews generated from templates, so that their true sentiment is known."""

import itertools

THINGS = ["film", "hotel", "meal", "app", "delivery", "concert", "book", "course", "flight", "jacket", "game", "tour"]
WORDS = {
    True: ["great", "lovely", "superb", "enjoyable", "solid", "decent", "impressive", "charming", "reliable", "fun"],
    False: ["awful", "dull", "shoddy", "tedious", "poor", "bland", "useless", "messy", "overpriced", "weak"],
}
# Each template, and whether the review agrees with its adjective.
TEMPLATES = {
    "The {} was {}.": True,
    "Honestly, I found the {} quite {}.": True,
    "The {} was not {} at all.": False,
    "I expected the {} to be {}, and it was.": True,
    "I expected the {} to be {}. It was the opposite.": False,
    "People say the {} is {}, and they are wrong.": False,
    "Nobody could deny that the {} is {}.": True,
    "The {} was anything but {}.": False,
}
REVIEWS = [
    (template.format(thing, word), "POSITIVE" if is_good == agrees else "NEGATIVE")
    for (template, agrees), thing, (is_good, words) in itertools.product(TEMPLATES.items(), THINGS, WORDS.items())
    for word in words
]
