"""A pipeline's explanation of one example, and its weights on many texts' tokens."""

from collections.abc import Iterator, Sequence

import numpy as np

from glot_jax.data.texts import Text
from glot_jax.errors import GlotError
from glot_jax.explaining import measures
from glot_jax.explaining.explanation import Explanation
from glot_jax.features.calls import one_call
from glot_jax.features.corpus import Corpus
from glot_jax.features.tokenizing import readable_tokens
from glot_jax.heads.model import pool_states
from glot_jax.models.pipeline import Pipeline


def explain(pipeline: Pipeline, inputs: Sequence[Text]) -> Explanation:
    """`inputs` are what the backbone reads of one example."""
    corpus = Corpus(pipeline.reader, inputs)
    corpus.warn_of_cut_texts()
    sequences, second_lengths = corpus.sequences(corpus.entries)
    rows = one_call(sequences, second_lengths, None)
    head = pipeline.model.head
    states = pipeline.model.read(rows)
    (output,) = np.asarray(head(pool_states(head, states, rows.slots)))
    by_text = measures.token_weights(head, states, rows.slots)
    weights = np.concatenate(by_text) / len(by_text) if by_text else None
    layers = None
    if pipeline.reader.means:
        layers = pipeline.task.lost(output, measures.outputs_without_each_layer(head, states, rows.slots))
    elif weights is None and corpus.lengths.any():
        raise GlotError(f"the pooler {pipeline.design.pooler.name} has nothing to show; give it a token_weights method")
    tokens = readable_tokens(pipeline.reader.backbone.tokenizer, np.concatenate(sequences))
    edges = measures.token_edges(head.pooler, states, rows.slots)
    return Explanation(tokens, weights, edges, layers, *pipeline.task.explained(output))


def weighted_tokens(pipeline: Pipeline, texts: Sequence[Text]) -> Iterator[tuple[str, float]]:
    """Every token of the distinct texts, with its share of its text's vector."""
    corpus = Corpus(pipeline.reader, texts)
    for entries, head, states, slots in pipeline.read(corpus, np.arange(len(corpus.keys))):
        sequences, _ = corpus.sequences(entries)
        for ids, weights in zip(sequences, measures.token_weights(head, states, slots), strict=False):
            yield from zip(readable_tokens(pipeline.reader.backbone.tokenizer, ids), weights.tolist(), strict=True)
