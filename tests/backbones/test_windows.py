"""`long_texts="windows"`, beside transformers on windows that are cut out one by one."""

import warnings
from dataclasses import replace

import jax
import numpy as np
import pytest
import torch
from flax import nnx
from tokenizers import Regex, Tokenizer, pre_tokenizers, processors
from transformers import AutoModel

import glot_jax as gj
from glot_jax.backbones.cutting import cut_into_windows
from glot_jax.backbones.packing import one_call
from glot_jax.states.corpus import Corpus, Reader
from glot_jax.text.windows import Frame, Windows
from tests import tiny

pytestmark = pytest.mark.usefixtures("two_folds")

WINDOW = 16
TEXTS = [tiny.random_texts(1, shortest=words, longest=words, seed=words)[0] for words in (3, 14, 15, 26, 130)]
WHOLE = {"long_texts": "windows", "max_length": WINDOW}


def written_out(tokens, windows):
    """Each window's places in the text, and for each token its (window, place), by trying every window."""
    if tokens <= windows.length:
        return [list(range(tokens))], [(0, place) for place in range(tokens)]
    last = tokens - windows.length
    shifts = [*range(0, last, windows.stride), last]
    opening, closing = list(range(windows.opening)), list(range(tokens - windows.closing, tokens))
    bodies = [[windows.opening + shift + place for place in range(windows.body)] for shift in shifts]

    def context(number, token):
        place = bodies[number].index(token)
        return place if windows.causal else min(place, windows.body - 1 - place)

    def best(token):
        holders = [number for number, body in enumerate(bodies) if token in body]
        if not holders:
            return 0 if token in opening else len(bodies) - 1
        return max(holders, key=lambda number: context(number, token))

    places = [opening + body + closing for body in bodies]
    return places, [(best(token), places[best(token)].index(token)) for token in range(tokens)]


def expected_mean(backbone, text, windows):
    model, ids = AutoModel.from_pretrained(backbone.name).eval(), np.array(backbone.tokenizer(text).input_ids)
    places, homes = written_out(len(ids), windows)
    with torch.no_grad():
        states = model(torch.tensor(ids[np.array(places)])).last_hidden_state.numpy()
    return np.mean([states[home] for home in homes], axis=0)


@pytest.mark.parametrize(
    "windows", [Windows(9, 2, 1, 1), Windows(8, 3, 2, 0, causal=True), Windows(7, 0), Windows(12, 5, 3, 2)]
)
def test_each_token_comes_from_the_window_where_it_has_most_context(windows):
    for tokens in range(6, 41):
        segments = np.array([[0] * 3 + [1] * tokens + [-1] * (41 - tokens)])
        cut = cut_into_windows(segments, windows, room=20)
        places, homes = written_out(tokens, windows)
        sources = [[place - 3 for place in row if place >= 0] for row in cut.sources.tolist()[1:] if row[0] >= 0]
        assert sources == places
        found = cut.homes[0, 3 : 3 + tokens].tolist()
        assert [divmod(home - windows.length, windows.length) for home in found] == homes


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_the_mean_is_that_of_transformers_on_each_window(family, backbone, llama):
    frozen, windows = (
        (backbone, Windows(WINDOW, 3, 1, 1)) if family == "bert" else (llama, Windows(WINDOW, 3, 1, 0, True))
    )
    expected = [expected_mean(frozen, text, windows) for text in TEXTS]
    encoder = gj.SentenceEncoder(frozen, "mean", **WHOLE)
    with warnings.catch_warnings(action="error", category=gj.GlotWarning):
        assert tiny.relative_error(encoder.encode(TEXTS), expected) < 1e-5
    under_jit = nnx.jit(lambda model, rows: model(rows))(encoder.model_, encoder.tokenize(TEXTS))
    assert tiny.relative_error(under_jit[: len(TEXTS)], expected) < 1e-5


def test_stored_states_of_other_windows_are_not_taken(backbone):
    narrow, wide = (gj.SentenceEncoder(backbone, long_texts="windows", max_length=length) for length in (16, 32))
    expected = wide.encode(TEXTS)
    narrow.keep_states(TEXTS)
    assert wide.keep_states(TEXTS[:2]) == 0 < wide.keep_states(TEXTS[2:])
    assert tiny.relative_error(wide.encode(TEXTS), expected) < 1e-2


# The family, and how its tokenizer writes a pair. BERT has an embedding for type 1 even where its tokenizer gives none.
PAIR_READERS = {
    "types": ("bert", "<s> $A </s>", "<s> $A </s> $B:1 </s>:1"),
    "no types": ("bert", "<s> $A </s>", "<s> $A </s> </s> $B </s>"),
    "decoder": ("llama", "<s> $A", "<s> $A <s>:1 $B:1"),
}
# In words: one that fits; a short first text, a short second, an empty one; the longest that is held; and two long.
PAIR_SIZES = [(2, 3), (3, 40), (31, 4), (0, 30), (30, 0), (6, 20), (20, 20), (18, 45), (33, 11)]
PAIRS = [
    tuple(tiny.random_texts(1, shortest=size, longest=size, seed=9 * size + side)[0] for side, size in enumerate(sizes))
    for sizes in PAIR_SIZES
]


@pytest.fixture(scope="module", params=PAIR_READERS)
def pair_backbone(request, tmp_path_factory):
    family, single, pair = PAIR_READERS[request.param]
    folder = (tiny.save_checkpoint if family == "bert" else tiny.save_decoder)(tmp_path_factory.mktemp(family), family)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.post_processor = processors.TemplateProcessing(single, pair, [("<s>", 0), ("</s>", 2)])
    # The line break that a decoder gets between the texts is then a token.
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"\n|\S+"), "removed", invert=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    return gj.Backbone.from_pretrained(folder)


def expected_pair_states(backbone, model, pair, prompt):
    """Each window is written as two texts, which transformers tokenizes and reads."""
    (before, _, after), causal = prompt.partition("{text}"), backbone.config.causal

    def tokenized(first, second):
        texts = (before + " ".join(first), "\n" * causal + " ".join(second) + after)
        return backbone.tokenizer([texts], return_token_type_ids=not causal, return_tensors="pt")

    def last_layer(first, second):
        with torch.no_grad():
            return model(**tokenized(first, second)).last_hidden_state[0].numpy()

    words = [text.split() for text in pair]
    sizes, marked = list(map(len, words)), tokenized(["good"], ["bad"]).input_ids[0].tolist()
    room = WINDOW - (len(marked) - 2)
    if sum(sizes) <= room:
        return last_layer(*words)
    narrow = min(sizes) if min(sizes) <= 0.75 * room else room // 2
    widths = [room - narrow, narrow] if sizes[0] > sizes[1] else [narrow, room - narrow]
    slides = [written_out(n, Windows(width, width // 4, causal=causal)) for n, width in zip(sizes, widths, strict=True)]
    count = max(len(places) for places, _ in slides)
    good, bad = map(marked.index, backbone.tokenizer.convert_tokens_to_ids(["good", "bad"]))
    seen = [[] for _ in range(len(marked) - 2 + sum(sizes))]
    for number in range(count):
        chosen, targets = [], []
        for own, (places, homes), start in zip(words, slides, (good, bad - 1 + sizes[0]), strict=True):
            step = number * len(places) // count
            chosen.append([own[place] for place in places[step]])
            targets.append([start + place if homes[place][0] == step else None for place in places[step]])
        middle, closing = range(good + sizes[0], bad - 1 + sizes[0]), range(bad - 1 + sum(sizes), len(seen))
        in_pair = [*range(good), *targets[0], *middle, *targets[1], *closing]
        for target, state in zip(in_pair, last_layer(*chosen), strict=True):
            if target is not None:
                seen[target].append(state)
    return np.array([np.mean(states, axis=0) for states in seen])


@pytest.mark.parametrize(
    ("pair_backbone", "prompt"),
    [("types", "w7 {text} w8 w9"), ("no types", ""), ("decoder", "w7 {text} w8 w9")],
    indirect=["pair_backbone"],
)
def test_each_window_of_a_pair_holds_its_shorter_text(pair_backbone, prompt):
    model, network = AutoModel.from_pretrained(pair_backbone.name).eval(), pair_backbone.network
    corpus = Corpus(Reader(pair_backbone, (2,), WINDOW, prompt=prompt, reads_whole=True), PAIRS)
    corpus.store()
    rows = one_call(*corpus.sequences(corpus.entries), None)
    (eager,) = corpus.reader.forward.states(network, rows, [2])
    (under_jit,) = jax.jit(lambda rows: corpus.forward.states(network, rows, [2]))(rows)
    for number, (pair, stored) in enumerate(zip(PAIRS, corpus.stored_states(2, corpus.entries), strict=True)):
        expected = expected_pair_states(pair_backbone, model, pair, prompt)
        for found in (stored, *(np.asarray(states)[rows.segments == number] for states in (eager, under_jit))):
            assert tiny.relative_error(found, expected) < 1e-5


def test_a_pair_of_any_size_has_room_for_its_windows():
    windows = Windows(12, 2, 1, 1, pair=Frame(1, 1, 1))
    for first in range(30):
        for second in range(30):
            segments, types = np.full((1, 64), -1), np.zeros((1, 64), int)
            tokens = first + second + 3
            segments[0, :tokens], types[0, first + 2 : tokens] = 0, 1
            cut = jax.device_get(cut_into_windows(segments, windows, 40, types))
            bound = replace(windows, shorter=min(first, second) + 1).most(tokens, 1)
            assert np.count_nonzero(cut.sources[:, 0] >= 0) <= bound
            np.testing.assert_allclose(np.bincount(cut.sources.ravel() + 1, cut.shares.ravel())[1:], [1] * tokens, 1e-6)


@pytest.mark.large
def test_an_adapted_model_trains_on_the_windows_of_pairs_that_it_predicts_with(backbone):
    training, labels = gj.Training(max_epochs=1, floor=False, calibrate=False), np.arange(len(PAIRS)) % 2
    training = replace(training, keep_shared_rows=True)
    model = gj.TextClassifier(backbone, "cls", adapt="lora:2", pairs="joint", training=training, **WHOLE)
    true_class = model.fit(PAIRS, labels, validation=(PAIRS, labels)).predict_proba(PAIRS)[range(len(PAIRS)), labels]
    assert -np.log(true_class).mean() == pytest.approx(model.history_[-1]["loss"], 1e-4)


def test_the_store_tells_the_rules_apart_only_where_they_differ(pair_backbone):
    cutting = Reader(pair_backbone, (2,), WINDOW, prompt="w7 {text} w8", lower_case=True)
    whole = replace(cutting, reads_whole=True)

    def keys(text):
        readers = (cutting, whole, replace(whole, format_2_windows=True))
        return len({Corpus(reader, [text]).keys.tobytes() for reader in readers})

    assert list(map(keys, ["", "W1 w2", PAIRS[0], TEXTS[-1], PAIRS[1]])) == [1, 1, 1, 2, 3]


def test_format_2_reads_a_long_pair_as_one_text(backbone):
    corpus = Corpus(Reader(backbone, (2,), WINDOW, reads_whole=True, format_2_windows=True), [PAIRS[1]])
    corpus.store()
    tokens = backbone.tokenizer(*PAIRS[1], return_token_type_ids=True, return_attention_mask=False, return_tensors="pt")
    places, homes = written_out(43, Windows(WINDOW, 3, 1, 1))
    with torch.no_grad():
        model = AutoModel.from_pretrained(backbone.name).eval()
        states = model(**{name: row[torch.tensor(places)] for name, (row,) in tokens.items()}).last_hidden_state.numpy()
    assert tiny.relative_error(corpus.stored_states(2, corpus.entries)[0], [states[home] for home in homes]) < 1e-5


def test_short_texts_are_read_as_if_there_were_no_windows(backbone, compilations):
    whole = Reader(backbone, (2,), WINDOW, reads_whole=True)
    corpus = Corpus(whole, ["", *tiny.random_texts(20, longest=WINDOW - 2)])
    rows, network = one_call(*corpus.sequences(corpus.entries), None), backbone.frozen_network
    expected = network.states(rows, [2])
    with compilations() as compiled:
        np.testing.assert_array_equal(whole.forward.states(network, rows, [2]), expected)
    assert not compiled and corpus.forward.windows is None


def test_a_longer_text_compiles_its_cut_and_its_blend_but_no_block(backbone, compilations):
    reader, network = Reader(backbone, (2,), WINDOW, reads_whole=True), backbone.frozen_network
    long, longer = (one_call(*reader.tokenize(["w1 " * words])[:2], None) for words in (400, 5000))
    (eager,) = reader.forward.states(network, long, [2])
    with compilations() as compiled:
        reader.forward.states(network, longer, [2])
    assert set(compiled) <= {"_cut_rows", "broadcast_in_dim", "_add_in_place"}
    assert tiny.relative_error(jax.jit(lambda: reader.forward.states(network, long, [2]))()[0], eager) < 1e-5


@pytest.mark.parametrize(
    ("text", "cause"),
    [("w1 " * 140_000, "140,002 tokens, and at most 131,072"), (("w1", "w1 " * 9_000_000), "at most 1,000,000")],
    ids=["tokens", "characters"],
)
def test_a_huge_text_is_refused(backbone, text, cause):
    with pytest.raises(gj.GlotError, match=f'{cause} .* long_texts="cut"'):
        Reader(backbone, (2,), WINDOW, reads_whole=True).tokenize([text])


def test_a_plug_in_reads_each_window_as_a_text(decoder_of):
    words, settings = TEXTS[3].split(), {"plugin": gj.Arach(offset=-0.5), "max_length": WINDOW}
    whole = Corpus(Reader(decoder_of("gpt2"), (2,), reads_whole=True, **settings), [" ".join(words)])
    ends = Corpus(Reader(decoder_of("gpt2"), (2,), **settings), [" ".join(words[:15]), " ".join(words[-15:])])
    whole.store(), ends.store()
    first, last = ends.stored_states(2, ends.entries)
    assert tiny.relative_error(whole.stored_states(2, whole.entries)[0], np.concatenate([first, last[-11:]])) < 1e-5


def buried(count, seed):
    """The label lies past the first window."""
    texts, labels = tiny.reviews(count, seed=seed)
    around = tiny.random_texts(2 * count, shortest=16, longest=24, seed=seed + 7)
    return [f"{around[2 * row]} {text} {around[2 * row + 1]}" for row, text in enumerate(texts)], labels


def test_a_word_that_cutting_loses_is_found(backbone):
    settings = {"training": gj.Training(max_epochs=15, learning_rate=0.02), "max_length": WINDOW}
    whole = gj.TextClassifier(backbone, "adapool", long_texts="windows", **settings).fit(*buried(200, 0))
    with pytest.warns(gj.GlotWarning, match="cut to the length limit"):
        cut = gj.TextClassifier(backbone, "adapool", long_texts="cut", **settings).fit(*buried(200, 0))
        cut_score = cut.score(*buried(100, 1))
    assert cut_score < 0.7 and whole.score(*buried(100, 1)) > 0.9


@pytest.mark.parametrize(
    ("pooler", "adapt"),
    [
        ("fusion", None),
        pytest.param("cls", "top:1", marks=pytest.mark.large),
        pytest.param("weighted", "lora:2", marks=pytest.mark.large),
    ],
)
def test_what_trained_on_windows_is_what_predicts_and_loads(backbone, pooler, adapt, tmp_path):
    training, (texts, labels) = gj.Training(max_epochs=2, floor=False, calibrate=False), buried(8, 1)
    model = gj.TextClassifier(backbone, pooler, adapt=adapt, training=training, **WHOLE)
    model.fit(*buried(32, 0), validation=(texts, labels)).save(tmp_path / "run")
    loaded = gj.load(tmp_path / "run")
    true_class = loaded.predict_proba(texts)[np.arange(8), np.searchsorted(model.classes_, labels)]
    assert -np.log(true_class).mean() == pytest.approx(model.history_[model.report_["best_epoch"] - 1]["loss"], 1e-2)
    assert loaded.long_texts == "windows"


@pytest.mark.large
def test_the_work_of_glot_grows_in_proportion_to_length(backbone):
    model = gj.TextClassifier(backbone, training=gj.Training(max_epochs=1), long_texts="windows").fit(*tiny.reviews(32))

    def flops(words):
        rows = model.tokenize(tiny.random_texts(1, shortest=words, longest=words))
        return jax.jit(lambda model, rows: model(rows)).lower(model.model_, rows).cost_analysis()["flops"]

    assert flops(8190) < 4.5 * flops(2046)


def test_an_unknown_way_is_refused(backbone):
    with pytest.raises(gj.GlotError, match="long_texts must be one of cut, windows"):
        gj.TextClassifier(backbone, long_texts="window").fit(*tiny.reviews(20))
