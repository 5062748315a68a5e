"""The texts that an export is checked on, where the user gives none or too few."""

from itertools import product

SHORT_TEXTS = (
    "Thanks!",
    "Where is my parcel?",
    "I was charged twice, and would like my money back.",
    "The film was slow at first, but its last hour is a delight.",
    "Could you move Tuesday's meeting to 9:30?",
    "The café reopens on 3 May.",
    "Nothing works since the update.",
    "Prices rose by 4% last year, while wages stood still.",
)
_OPENINGS = (
    *SHORT_TEXTS,
    "my card was declined at the station",
    "I feel so much better today.",
    "The home side won 3-1 after extra time.",
    "Take two tablets a day, with food.",
    "What a waste of an evening.",
    "The tenant shall give one month's notice in writing.",
    "Play some jazz in the kitchen.",
    "Heavy rain is expected in the north by Friday.",
    "The server returns error 502 under load.",
    "Our room was clean and the staff were kind.",
    "Parliament votes on the budget next week.",
    "These cells divide faster in warm water.",
)
_ENDINGS = (
    "",
    "Please help.",
    "Is that normal?",
    "I love it!",
    "This makes me angry.",
    "how long will it take",
    "Nobody knows why.",
    "Call Anna tomorrow morning.",
    "The full report has the figures.",
    "It could have been worse, I suppose.",
)
VARIED_TEXTS = tuple(f"{opening} {ending}".strip() for ending, opening in product(_ENDINGS, _OPENINGS))
