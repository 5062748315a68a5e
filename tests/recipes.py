"""Tiny sentence-transformers checkpoints, in the layout that the library writes today and in its old one."""

import json
import shutil

import torch

from tests import tiny

TEXTS = ["w1 GOOD w2", "", *tiny.random_texts(3, longest=6), " ".join(tiny.WORDS)]
PROMPTS = {"query": "w7 w8 ", "document": "w9 "}


def save_new_layout(checkpoint, folder, *steps, modes="mean", include_prompt=True, **settings):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

    modules = [Transformer(str(checkpoint), max_seq_length=16), Pooling(32, modes, include_prompt), *steps]
    model = SentenceTransformer(modules=modules, device="cpu", **settings)
    with torch.no_grad():
        for weights in torch.nn.ModuleList(steps).parameters():
            weights += 0.1 * torch.randn_like(weights)
    model.save(str(folder), create_model_card=False)
    return folder


def save_old_layout(checkpoint, folder, subfolder=""):
    """It lower-cases, reads 12 tokens, joins the first token to the mean, maps that to 8 dimensions and normalises."""
    from safetensors.torch import save_file

    shutil.copytree(checkpoint, folder / subfolder)
    paths = {"Transformer": subfolder, "Pooling": "1_Pooling", "Dense": "2_Dense", "Normalize": "3_Normalize"}
    files = {
        "modules.json": [
            {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for number, (kind, path) in enumerate(paths.items())
        ],
        f"./{subfolder}/sentence_bert_config.json": {"max_seq_length": 12, "do_lower_case": True},
        "1_Pooling/config.json": {
            "word_embedding_dimension": 32,
            "pooling_mode_mean_tokens": True,
            "pooling_mode_cls_token": True,
            "pooling_mode_max_tokens": False,
        },
        "2_Dense/config.json": {
            "in_features": 64,
            "out_features": 8,
            "bias": True,
            "activation_function": "torch.nn.modules.activation.Tanh",
        },
    }
    for name, contents in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(contents))
    torch.manual_seed(0)
    save_file(
        torch.nn.ModuleDict({"linear": torch.nn.Linear(64, 8)}).state_dict(), folder / "2_Dense/model.safetensors"
    )
    return folder
