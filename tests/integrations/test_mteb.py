import mteb
import numpy as np
import pytest
from datasets import Dataset, DatasetDict
from mteb.abstasks import AbsTaskSTS
from mteb.cache import ResultCache
from mteb.types import PromptType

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


def test_queries_and_documents_get_the_checkpoints_prompts(checkpoint, tmp_path):
    recipes.save_new_layout(checkpoint, tmp_path, prompts=recipes.PROMPTS, similarity_fn_name="dot")
    model, plain = MtebEncoder(gj.SentenceEncoder.from_pretrained(tmp_path)), gj.SentenceEncoder(checkpoint)
    found = [
        model.encode([{"text": ["w1"]}], prompt_type=kind) for kind in (PromptType.query, PromptType.document, None)
    ]
    np.testing.assert_allclose(np.concatenate(found), plain.encode(["w7 w8 w1", "w9 w1", "w1"]), atol=1e-5)
    np.testing.assert_allclose(model.similarity(*found[:2]), found[0] @ found[1].T, rtol=1e-5)
    np.testing.assert_allclose(model.similarity_pairwise(*found[:2]), [np.sum(found[0] * found[1])], rtol=1e-5)
