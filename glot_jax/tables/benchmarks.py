"""The named data sets of the three papers, and GLOT's generated task, signal in noise."""

import os
import random
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from glot_jax.errors import GlotError, check_choice, check_integer, check_number
from glot_jax.tables.beir import Collection, build_collection, read_beir
from glot_jax.tables.reading import open_sheet, read_table
from glot_jax.tables.records import hub_sheet
from glot_jax.tables.sheet import Columns, Sheet
from glot_jax.tables.table import Table

DataDir = str | os.PathLike[str] | None

_GENERATED_ROWS = {"train": 2000, "test": 500}


class Benchmark(NamedTuple):
    name: str
    # None where the rows are generated.
    hub: str | None
    config: str | None = None
    columns: Columns = Columns("text", label="label")
    # "head", with rows to train and score one on; "retrieval"; or "language", for a decoder.
    kind: str = "head"
    # The split and the metric that the papers report. None where all rows are for training.
    split: str | None = "test"
    metric: str = "accuracy"
    has_train: bool = True
    # For a head: the name of its task.
    objective: str = "classification"

    def sheet(self, split: str, data_dir: DataDir) -> Sheet:
        if self.hub is None:
            check_choice("split", split, _GENERATED_ROWS)
            return Sheet(self.name, partial(_generated, split), unit="row")
        if data_dir is not None:
            return open_sheet(self.file(split, data_dir), self.columns)
        options: dict[str, Any] = {"revision": _REVISIONS[self.name]} if self.name in _REVISIONS else {}
        if self.name == "books":  # `datasets` prepares every split, and PG-19's training text is 11 GB.
            options = {"data_files": {split: f"data/{split}-*"}, "verification_mode": "no_checks"}
        sheet = hub_sheet(self.hub, self.config, _HUB_SPLITS.get((self.name, split), split), **options)
        # The classes keep their numbers, since a benchmark's F1 is that of class 1.
        return replace(sheet, class_names=dict.fromkeys(sheet.class_names, ()))

    def file(self, split: str, data_dir: str | os.PathLike[str]) -> Path:
        return Path(data_dir).expanduser() / self.name / f"{split}.jsonl"

    def table(self, split: str, data_dir: DataDir) -> Table:
        if split == "train" and not self.has_train:
            raise GlotError(f"{self.name} has no training rows; train on another task, and evaluate on this one")
        if (self.name, split, data_dir) == ("stsb", "test", None):  # GLUE hides these scores, and MTEB's copy has them.
            return _zero_shot("stsbenchmark").table(split, None)
        return read_table(self.sheet(split, data_dir), self.columns, may_be_empty=False)

    def collection(self, split: str, data_dir: DataDir) -> Collection:
        if data_dir is not None:
            return read_beir(Path(data_dir).expanduser() / self.name, split)
        parts = (("queries", "queries"), ("corpus", "corpus"), ("default", split))
        return build_collection(*(hub_sheet(str(self.hub), *part) for part in parts))


def _glue(name: str, *texts: str, **settings: Any) -> Benchmark:
    columns = Columns(text=texts[0], pair=texts[1] if len(texts) > 1 else None, label="label")
    return Benchmark(name=name, hub="nyu-mll/glue", config=name, columns=columns, split="validation", **settings)


def _zero_shot(name: str) -> Benchmark:
    columns = Columns(text="sentence1", pair="sentence2", label="score")
    return Benchmark(
        name=name,
        hub=f"mteb/{name}-sts",
        config=None,
        columns=columns,
        metric="spearman",
        has_train=False,
        objective="similarity",
    )


def _language(name: str, hub: str, config: str | None, metric: str, split: str = "test") -> Benchmark:
    return Benchmark(
        name=name,
        hub=hub,
        config=config,
        columns=Columns("text"),
        kind="language",
        split=split,
        metric=metric,
        has_train=False,
    )


def _contrastive(name: str, hub: str, config: str, anchor: str) -> Benchmark:
    return Benchmark(
        name=name,
        hub=hub,
        config=config,
        columns=Columns(anchor, "positive"),
        split=None,
        metric="ndcg@10",
        objective="contrastive",
    )


_HUB_SPLITS = {("mnli", "validation"): "validation_matched", ("storycloze", "test"): "eval"}
# As the mteb package pins its tasks' first versions. Later commits of some repositories hold a cleaned second version.
_REVISIONS = {
    "banking77": "0fd18e25b25c072e09e0d92ab615fda904d66300",
    "emotion": "4f58c6b202a23cf9a4da393831edf4f9183cad37",
    "mtop_domain": "a76d16fae880597b9c73047b50159220a441cb54",
    "mtop_intent": "2992d820f31312593c49a4890430aadadb0f0039",
    "poem_sentiment": "84af4753ebb04ca836fb54ce89a339839b03b748",
}
BENCHMARKS = {
    benchmark.name: benchmark
    for benchmark in (
        _glue("cola", "sentence", metric="mcc"),
        _glue("sst2", "sentence"),
        _glue("stsb", "sentence1", "sentence2", objective="similarity", metric="spearman"),
        _glue("mrpc", "sentence1", "sentence2", metric="f1"),
        _glue("qqp", "question1", "question2", metric="f1"),
        _glue("mnli", "premise", "hypothesis"),
        _glue("qnli", "question", "sentence"),
        _glue("rte", "sentence1", "sentence2"),
        _glue("wnli", "sentence1", "sentence2"),
        Benchmark("imdb", "stanfordnlp/imdb"),
        Benchmark("signal_in_noise", None),
        _contrastive("msmarco", "sentence-transformers/msmarco-bm25", "triplet", "query"),
        _contrastive("all_nli", "sentence-transformers/all-nli", "pair", "anchor"),
        Benchmark("scifact", "mteb/scifact", kind="retrieval", metric="ndcg@10", has_train=False),
        Benchmark("banking77", "mteb/banking77"),
        Benchmark("emotion", "mteb/emotion"),
        Benchmark(
            name="go_emotions",
            hub="google-research-datasets/go_emotions",
            config="simplified",
            columns=Columns("text", label="labels"),
            metric="micro_f1",
            objective="tags",
        ),
        Benchmark(name="mtop_domain", hub="mteb/MTOPDomainClassification", config="en"),
        Benchmark(name="mtop_intent", hub="mteb/MTOPIntentClassification", config="en"),
        Benchmark("poem_sentiment", "mteb/PoemSentimentClassification", columns=Columns(label="label")),
        *map(_zero_shot, ("sts12", "sts13", "sts14", "sts15", "sts16", "biosses", "sickr")),
        _language("lambada", "EleutherAI/lambada_openai", "en", "accuracy"),
        _language("books", "emozilla/pg19", None, "perplexity"),
        _language("wikitext", "Salesforce/wikitext", "wikitext-103-raw-v1", "perplexity"),
        _language("storycloze", "juletxara/xstory_cloze", "en", "accuracy"),
        _language("squad", "rajpurkar/squad", None, "f1", "validation"),
    )
}


def find_benchmark(name: str, kinds: tuple[str, ...]) -> Benchmark:
    """Also by the papers' spellings, such as STS-B and PG-19."""
    spellings = {known.replace("_", ""): known for known in BENCHMARKS} | {"pg19": "books", "wikitext103": "wikitext"}
    name = spellings.get("".join(filter(str.isalnum, str(name).lower())), name)
    check_choice("task", name, [known for known, benchmark in BENCHMARKS.items() if benchmark.kind in kinds])
    return BENCHMARKS[name]


def _generated(split: str) -> Any:
    rows = zip(*signal_in_noise(_GENERATED_ROWS[split], seed=int(split == "test")), strict=True)
    return enumerate(({"text": text, "label": label} for text, label in rows), 1)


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


class LabelledTexts(NamedTuple):
    texts: list[str]
    labels: list[int]


def signal_in_noise(
    rows: int, *, noise_ratio: float = 0.9, length: int = 128, leaky: bool = True, seed: int = 0
) -> LabelledTexts:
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
    return LabelledTexts([_text(label, int(noise_ratio * length), leaky, generator) for label in labels], labels)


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
