"""The benchmarks' models: real ones, or random ones of the same sizes."""

from pathlib import Path
from typing import Any, NamedTuple

from experiments.files import read_columns
from experiments.options import BERT, GPT2, MINILM, PYTHIA


def _sizes(family: str, vocabulary: int, width: int, depth: int, heads: int, inner: int, **more: Any) -> dict[str, Any]:
    layout = {"hidden_size": width, "num_hidden_layers": depth, "num_attention_heads": heads}
    return {"model_type": family, "vocab_size": vocabulary, "intermediate_size": inner, **layout, **more}


SIZES = {
    BERT: _sizes("bert", 30522, 768, 12, 12, 3072),
    MINILM: _sizes("bert", 30522, 384, 6, 12, 1536),
    GPT2: _sizes("gpt2", 50257, 768, 12, 12, 3072),
    PYTHIA: _sizes("gpt_neox", 50304, 512, 6, 8, 2048),
    "mistralai/Mistral-7B-v0.1": _sizes("mistral", 32000, 4096, 32, 32, 14336, num_key_value_heads=8),
}


class Inputs(NamedTuple):
    encoder: str
    small_encoder: str
    decoder: str
    # The backbone for layer poolers.
    layered: str
    data_dir: Path
    random_weights: bool
    scratch: Path

    def find(self, model: str) -> str:
        """What to load for this name."""
        return self.random(model) if self.random_weights else model

    def random(self, model: str) -> str:
        if model not in SIZES:
            raise SystemExit(f"--random-weights knows the sizes of {', '.join(SIZES)}; not of {model}")
        if not (folder := self.scratch / Path(model).name).exists():
            _save_random(folder, SIZES[model], self.column("imdb", "text") + self.column("cola", "sentence"))
        return str(folder)

    def column(self, task: str, name: str, split: str = "train") -> list[Any]:
        return read_columns(self.data_dir / task / f"{split}.jsonl", name)[0]


def _save_random(folder: Path, sizes: dict[str, Any], texts: list[str]) -> None:
    """Its tokenizer is trained on the texts, so that they have about their usual number of tokens."""
    import torch
    import transformers
    from tokenizers.implementations import ByteLevelBPETokenizer

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**sizes, pad_token_id=0, bos_token_id=0, eos_token_id=0)
    kind = transformers.AutoModel if config.model_type == "bert" else transformers.AutoModelForCausalLM
    kind.from_config(config).save_pretrained(folder)
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator(iter(texts), config.vocab_size, special_tokens=["<end>"], show_progress=False)
    pieces.save(str(file := folder / "tokenizer.json"))
    transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(file), eos_token="<end>", pad_token="<end>"
    ).save_pretrained(folder)
