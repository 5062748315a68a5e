import mteb
import numpy as np
import pytest
from datasets import Dataset, DatasetDict
from mteb.abstasks import AbsTaskSTS
from mteb.cache import ResultCache
from mteb.models import SentenceTransformerEncoderWrapper
from mteb.types import PromptType
from torch.utils.data import DataLoader

import glot_jax as gj
from glot_jax.integrations.mteb import MtebEncoder
from tests import recipes, tiny

# Identical texts have cosines of 1, which rounding alone would rank.
PAIRS, SCORES = zip(*(row for row in zip(*tiny.scored_pairs(60, seed=1), strict=True) if row[1] < 5), strict=True)


class LocalSimilarity(AbsTaskSTS):
    min_score, max_score = 0, 5
    metadata = mteb.TaskMetadata(
        name="LocalSimilarity",
        description="Pairs of random words, scored by their overlap.",
        dataset={"path": "local", "revision": "1"},
        type="STS",
        category="t2t",
        eval_splits=["test"],
        eval_langs=["eng-Latn"],
        main_score="cosine_spearman",
    )

    def load_data(self, **options):
        first, second = zip(*PAIRS, strict=True)
        self.dataset = DatasetDict(test=Dataset.from_dict({"sentence1": first, "sentence2": second, "score": SCORES}))
        self.data_loaded = True


def test_mteb_scores_each_head_as_we_do_though_they_share_its_cache(backbone, tmp_path):
    brief = gj.Training(max_epochs=3, learning_rate=0.01, floor=False)
    fitted = [gj.SentenceEncoder(backbone, training=brief).fit(*tiny.scored_pairs(96, seed=seed)) for seed in (2, 3)]
    encoders = [gj.SentenceEncoder(backbone), gj.SentenceEncoder(backbone, gj.poolers.MeanConfig(layer=1)), *fitted]
    results = [mteb.evaluate(MtebEncoder(one), LocalSimilarity(), cache=ResultCache(tmp_path)) for one in encoders]
    found = [result.task_results[0].get_score() for result in results]
    assert found == pytest.approx([encoder.score(PAIRS, SCORES) for encoder in encoders], abs=1e-3)
    assert len(set(found)) == len(encoders)


def test_a_saved_head_keeps_its_revision(backbone, tmp_path):
    (encoder := gj.SentenceEncoder(backbone)).save(tmp_path / "run")
    saved, loaded = (MtebEncoder(one).mteb_model_meta.revision for one in (encoder, gj.load(tmp_path / "run")))
    assert saved == loaded


def encoded(model, name="STS12", kind=None, **options):
    batches = DataLoader(Dataset.from_dict({"text": ["w1", "w2 w3"]}))
    metadata = mteb.get_task(name).metadata
    task = {"task_metadata": metadata, "hf_split": "test", "hf_subset": "default", "prompt_type": kind}
    return model.encode(batches, **task, **options)


@pytest.mark.filterwarnings("ignore:(Task name|Some prompts)")
def test_a_task_gets_the_prompt_that_mtebs_own_wrapper_gives_it(checkpoint, tmp_path):
    names = ["query", "passage", "STS", "STS13", "Retrieval-query", "SciFact-document", "other"]
    prompts = {name: f"w{10 + number} " for number, name in enumerate(names)}
    recipes.save_new_layout(
        checkpoint, tmp_path, prompts=prompts, default_prompt_name="other", similarity_fn_name="dot"
    )
    encoder = gj.SentenceEncoder.from_pretrained(tmp_path)
    ours, theirs = MtebEncoder(encoder), SentenceTransformerEncoderWrapper(str(tmp_path), device="cpu")
    theirs.model.tokenizer.pad_token = "<pad>"
    for name in ("STS12", "STS13", "SciFact", "NFCorpus", "Banking77Classification.v2"):
        for kind in (None, PromptType.query, PromptType.document):
            np.testing.assert_allclose(encoded(ours, name, kind), encoded(theirs, name, kind), atol=1e-5)

    a, b = encoded(ours), encoded(ours, "STS13")
    np.testing.assert_allclose(ours.similarity(a, b), theirs.similarity(a, b), rtol=1e-5)
    np.testing.assert_allclose(ours.similarity_pairwise(a, b), theirs.similarity_pairwise(a, b), rtol=1e-5)
    own = MtebEncoder(encoder.set_params(prompt="w7 "))
    np.testing.assert_allclose(encoded(own), theirs.model.encode(["w1", "w2 w3"], prompt="w7 "), atol=1e-5)


def test_a_precision_gives_the_vectors_and_the_score_of_mtebs_own_wrapper(checkpoint, tmp_path):
    recipes.save_new_layout(checkpoint, tmp_path)
    ours = MtebEncoder(gj.SentenceEncoder.from_pretrained(tmp_path))
    theirs = SentenceTransformerEncoderWrapper(str(tmp_path), device="cpu")
    theirs.model.tokenizer.pad_token = "<pad>"
    for options in ({"precision": "binary"}, {"truncate_dim": 8, "normalize_embeddings": True}):
        np.testing.assert_allclose(encoded(ours, **options), encoded(theirs, **options), atol=1e-5)
    assert encoded(ours, precision="int8").dtype == np.int8
    with pytest.raises(gj.GlotError, match="precision must be one of"):
        encoded(ours, precision="int4")

    def score(model, precision):
        result = mteb.evaluate(model, LocalSimilarity(), cache=None, encode_kwargs={"precision": precision})
        return result.task_results[0].get_score()

    assert score(ours, "binary") == pytest.approx(score(theirs, "binary"), abs=1e-3)
    assert score(ours, "binary") != pytest.approx(score(ours, "float32"), abs=1e-2)
