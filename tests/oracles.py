"""What our decoder is compared with: transformers' own models, and ARACH written out literally on top of them."""

import numpy as np
import torch
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer


def open_decoder(name, dtype=torch.float32, attention="eager"):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype, attn_implementation=attention)
    return model.eval().requires_grad_(False), AutoTokenizer.from_pretrained(name)


def token_logprobs(logits, ids):
    return logits.double().log_softmax(-1)[range(len(ids) - 1), ids[1:]].numpy()


def with_extra_tokens(name, text, plugin_name, offset):
    """Each token's log-probability, and each layer's [heads, all, all] attention, with hubs or a sink put first."""
    ids, outputs, attentions = _run_with_extra_tokens(name, text, plugin_name, offset)
    return token_logprobs(outputs.logits[0, -len(ids) :], ids), attentions


def states_with_hubs(name, text, offset):
    """The last layer's, of the hubs and then of the tokens."""
    return _run_with_extra_tokens(name, text, "arach", offset)[1].hidden_states[-1][0].numpy()


def _run_with_extra_tokens(name, text, plugin_name, offset):
    """The whole square matrix is built. transformers supplies all but the attention itself."""
    attentions = []

    def attention(module, query, key, value, _mask, scaling=None, softcap=None, sliding_window=None, **_):
        key, value = (x.repeat_interleave(query.shape[1] // key.shape[1], dim=1) for x in (key, value))
        logits = query @ key.transpose(2, 3) * (scaling or query.shape[-1] ** -0.5)
        if softcap:
            logits = softcap * torch.tanh(logits / softcap)
        # A list has an entry for each block, which may hold one for each head.
        own = offset[len(attentions)] if isinstance(offset, list) else offset
        logits[..., :extras] += torch.tensor(own).reshape(-1, 1, 1)
        weights = logits.masked_fill(~mask(sliding_window or tokens), -torch.inf).softmax(-1)
        attentions.append(weights[0].numpy())
        return (weights @ value).transpose(1, 2), weights

    def mask(window):
        causal = np.tri(tokens) - np.tri(tokens, k=-window)
        if plugin_name == "arach":
            return torch.tensor(np.block([[np.eye(tokens), causal], [np.eye(tokens), causal]]) > 0)
        return torch.tensor(np.block([[np.ones((1, 1)), np.zeros((1, tokens))], [np.ones((tokens, 1)), causal]]) > 0)

    AttentionInterface.register("literal", attention)
    model, tokenizer = open_decoder(name, attention="literal")
    ids, embed = tokenizer(text).input_ids, model.get_input_embeddings()
    tokens, extras = len(ids), len(ids) if plugin_name == "arach" else 1
    # Going through the module, not its table, gives the hub the embedding's scale.
    table = embed(torch.arange(embed.num_embeddings))
    inputs = torch.cat([table.mean(0).expand(extras, -1), table[ids]])
    positions = torch.tensor([0] * extras + list(range(1, tokens + 1)))
    outputs = model(
        inputs_embeds=inputs[None], position_ids=positions[None], use_cache=False, output_hidden_states=True
    )
    return ids, outputs, np.stack(attentions)
