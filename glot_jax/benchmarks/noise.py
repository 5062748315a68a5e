"""The GLOT paper's stress test: a short phrase that decides the label, hidden among random words."""

import random
from typing import NamedTuple

from glot_jax.errors import check_integer, check_number

_CONTAINERS = "basket drawer crate suitcase cupboard parcel barrel satchel locker trunk".split()
_VERBS = "holds contains hides carries stores".split()
_ITEMS = "apples coins letters candles maps spoons ribbons nails shells tickets buttons pencils".split()
_NEGATIONS = "no not never without neither".split()
_NOISE = """
    about above across afternoon again along always animal answer around autumn because before behind below between
    bird blue bread bridge bright brother build busy call careful carpet chair change city clean clever climb cloud
    coast cold colour corner country dance dark daughter deep dinner doctor door dream early earth easy engine evening
    family farmer fast field finger fire floor flower follow forest friend garden gentle glass grass green ground
    happy harbour heavy hill horse hour house island journey jump kitchen lake language laugh learn light listen long
    market meadow minute money month moon morning mountain music narrow neighbour night number ocean often open orange
    paint paper people picture plain quick quiet rain read river road round school season silver simple sister sleep
    slow small snow soft song speak spring station stone story street strong summer table teacher thunder today
    together tomorrow tower town travel tree under valley village voice walk warm water weather week wheel white wide
    wind window winter wooden write yellow yesterday young
""".split()
_WORDS_AFTER_NEGATION = 10


class Task(NamedTuple):
    texts: list[str]
    labels: list[int]


def signal_in_noise(
    rows: int, *, noise_ratio: float = 0.9, length: int = 128, leaky: bool = True, seed: int = 0
) -> Task:
    """Generates the GLOT paper's stress test: a phrase that decides the label, at a random place among random words.

    In class 1 the phrase says that a container holds an item. In class 0 a negation and ten random words come before
    the item.

    Args:
        rows: How many texts to make. Half are of each class.
        noise_ratio: With `length`, it sets the number of random words: `noise_ratio × length`.
        length: The number of random words at a ratio of 1.
        leaky: The paper's form, in which class 0's texts are longer and only they hold a negation. Otherwise class 1
            has those eleven words too, outside its phrase, so that only the words' arrangement decides.
        seed: Decides the words and their places.

    Returns:
        The texts, and their labels.
    """
    check_integer("rows", rows, 0)
    check_number("noise_ratio", noise_ratio, 0, 1)
    generator = random.Random(seed)
    labels = [row % 2 for row in range(rows)]
    generator.shuffle(labels)
    return Task([_text(label, int(noise_ratio * length), leaky, generator) for label in labels], labels)


def _text(label: int, noise_words: int, leaky: bool, generator: random.Random) -> str:
    def denial() -> str:
        return " ".join([generator.choice(_NEGATIONS), *generator.choices(_NOISE, k=_WORDS_AFTER_NEGATION)])

    before_item = [] if label else [denial()]
    phrase = ["the", generator.choice(_CONTAINERS), generator.choice(_VERBS), *before_item, generator.choice(_ITEMS)]
    parts = generator.choices(_NOISE, k=noise_words)
    parts.insert(generator.randint(0, noise_words), " ".join(phrase))
    if label and not leaky:
        parts.insert(generator.randint(0, len(parts)), denial())
    return " ".join(parts)
