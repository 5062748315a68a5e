"""An exported folder whose graph counts words, so that a test can work out each answer for itself."""

import numpy as np
import tokenizers
from onnx import TensorProto, helper, numpy_helper, save

from glot_jax.runtime.manifest import GRAPH, Description, write_description
from glot_jax.text.answers import ClassAnswers, NumberAnswers, TagAnswers, VectorAnswers
from glot_jax.text.reader import TextReader
from glot_jax.text.tokenizer import Tokenizer
from glot_jax.text.unfamiliarity import Summary

WORDS = ["good", "bad", "late", "other"]
MAX_LENGTH = 8
# Each head, and the matrix from the words' counts to its outputs.
HEADS = {
    "tone": (ClassAnswers(classes=np.array(["bad", "good"])), np.eye(4)[:, [1, 0]]),
    "is_late": (ClassAnswers(classes=np.array([0, 1])), np.eye(4)[:, [3, 2]]),
    "tags": (TagAnswers(classes=np.array(["good", "late"]), thresholds=np.array([0.8, 0.6])), np.eye(4)[:, [0, 2]]),
    "stars": (NumberAnswers(target_mean=3.0, target_spread=0.5), np.array([[1], [-1], [0], [0]])),
    "counts": (VectorAnswers(prompts={"query": "late "}, takes_named_prompts=True), np.eye(4)),
    "doubled": (VectorAnswers(prompts={}), 2 * np.eye(4)),
}
_INTEGERS = {"input_ids": 2, "attention_mask": 2, "token_type_ids": 2, "text_mask": 2, "places": 2, "left_out": 1}


def write_folder(folder, names, *, pairs=None, reads_whole=False, max_length=MAX_LENGTH):
    """The graph does not join windows."""
    folder.mkdir()
    save(_graph([HEADS[name][1] for name in names]), folder / GRAPH)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: id for id, word in enumerate(WORDS)}, "other"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = Tokenizer(words, [], None, None, None, max_length, False)
    reader = TextReader(tokenizer, len(WORDS), False, " ", max_length, reads_whole=reads_whole)
    # The one training text was "good".
    summaries = dict.fromkeys(names, Summary(np.zeros(4), np.ones(4), np.eye(4)[:1], np.array(1)))
    heads = {name: HEADS[name][0] for name in names}
    write_description(folder, Description("counter", reader, True, pairs, heads, summaries, {}))
    return folder


def _graph(matrices):
    node, value = helper.make_node, helper.make_tensor_value_info
    inputs = [value(name, TensorProto.INT64, [None] * rank) for name, rank in _INTEGERS.items()]
    inputs += [value("shares", TensorProto.FLOAT, [None, None]), value("wants_vectors", TensorProto.BOOL, [])]
    nodes = [
        node("Gather", ["one_hot", "input_ids"], ["words"]),
        node("Cast", ["attention_mask"], ["mask"], to=TensorProto.FLOAT),
        node("Einsum", ["mask", "words"], ["counts"], equation="rt,rtw->rw"),
    ]
    weights, outputs = {"one_hot": np.eye(4)}, []
    for number, matrix in enumerate(matrices):
        for part, weight in {"outputs": matrix, "vectors": np.eye(4), "familiar": np.eye(4)}.items():
            name = f"{part}_{number}"
            weights[f"to_{name}"] = weight
            nodes.append(node("MatMul", ["counts", f"to_{name}"], [name]))
            outputs.append(value(name, TensorProto.FLOAT, [None, weight.shape[1]]))
    constants = [numpy_helper.from_array(array.astype(np.float32), name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "counting", inputs, outputs, constants)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
