import numpy as np
import pytest
import torch
from scipy import stats

import glot_jax as gj
from glot_jax.arach.sweep import compare_offsets
from tests import oracles, tiny


def test_the_plain_models_sink_score_is_transformers_attention_on_the_first_token(llama):
    texts = tiny.random_texts(5)
    model, tokenizer = oracles.open_decoder(llama.name)
    outputs = (model(torch.tensor([tokenizer(text).input_ids]), output_attentions=True) for text in texts)
    on_first = torch.cat([torch.cat(output.attentions)[..., 0] for output in outputs], dim=-1)
    mass = gj.LanguageModel(llama).attention(texts)
    np.testing.assert_allclose(mass.tokens.first_token, on_first.mean((1, 2)), atol=1e-5)
    np.testing.assert_array_equal(mass.tokens.hub, 0)


def test_the_four_blocks_as_numbers_a_table_and_a_picture(llama, tmp_path):
    mass = gj.LanguageModel(llama, gj.Arach(-0.5)).attention(tiny.random_texts(3, longest=200))
    for stream in ("tokens", "hubs"):
        np.testing.assert_allclose(mass.blocks[f"{stream}_to_tokens"] + mass.blocks[f"{stream}_to_hub"], 1, rtol=1e-5)
    assert f"{mass.hubs.rest[1]:.3f}" in str(mass).splitlines()[2]
    heights = [bar.get_height() for bar in mass.plot(tmp_path / "mass.png").axes[0].patches]
    np.testing.assert_allclose(heights, [*mass.tokens.first_token, *mass.tokens.hub, *mass.tokens.rest])
    assert (tmp_path / "mass.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("kind", [gj.Arach, gj.SinkOffset])
def test_a_sweep_reports_the_perplexities_of_the_same_tokens(llama, kind):
    texts = tiny.random_texts(2, shortest=150, longest=150)
    sweep = gj.LanguageModel(llama, kind()).sweep(texts, [-1, 1])
    assert sweep.tokens == 300
    assert sweep.plain_perplexity == pytest.approx(gj.LanguageModel(llama).perplexity(texts))
    for trial in sweep.trials:
        assert trial.perplexity == pytest.approx(gj.LanguageModel(llama, kind(trial.offset)).perplexity(texts))
        assert trial.change == pytest.approx(trial.perplexity / sweep.plain_perplexity - 1)


def test_the_interval_is_a_paired_t_interval_over_runs():
    plain, other = -np.random.default_rng(0).exponential(3, (2, 20, 256))
    expected = stats.ttest_rel(plain.mean(1), other.mean(1)).confidence_interval(0.95)
    (trial,) = compare_offsets(plain.ravel(), {-1.0: other.ravel()}).trials
    np.testing.assert_allclose(trial.interval, np.expm1(expected))


def test_an_offset_is_advised_only_where_it_helps():
    generator = np.random.default_rng(0)
    plain = -generator.exponential(3, 4096)

    def sweep(gains):
        return compare_offsets(plain, {at: plain + generator.normal(gain, 0.5, 4096) for at, gain in gains.items()})

    assert sweep({0: -0.1, -0.5: 0.1, -1: 0.2}).best_offset == -1
    assert "No offset clearly helps" in str(sweep({0: -0.1, -1: -0.2}))
    # Of many offsets that do nothing, one looks good in at most 2.5% of sweeps.
    assert sum(sweep(dict.fromkeys(range(8), 0)).best_offset is not None for _ in range(100)) <= 6


def test_a_sweep_refuses_too_little_text(llama):
    with pytest.raises(gj.GlotError, match="at least 128 tokens"):
        gj.LanguageModel(llama).sweep("w1 w2")
