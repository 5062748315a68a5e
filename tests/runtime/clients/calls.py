"""Each client asks a server once, at its defaults. This runs in .venv-clients, which does not have glot_jax.

It reads the servers' addresses, the key, a query and texts as JSON, and prints each call's answer.
"""

import json
import os
import sys
from urllib.parse import urlsplit

JOB = json.load(sys.stdin)
ENCODER, RANKER, KEY, QUERY, TEXTS = (JOB[name] for name in ("encoder", "ranker", "key", "query", "texts"))
SERVERS = {(url.hostname, url.port) for url in map(urlsplit, (ENCODER, RANKER))}


def only_to_the_servers(event, arguments):
    if event == "socket.getaddrinfo" and arguments[:2] not in SERVERS:
        raise ConnectionRefusedError(f"a client looked up {arguments[0]}")
    if event == "socket.connect" and arguments[1] not in SERVERS:
        raise ConnectionRefusedError(f"a client tried to reach {arguments[1]}")


def llama_index_embeds():
    from llama_index.embeddings.text_embeddings_inference import TextEmbeddingsInference

    return TextEmbeddingsInference("shipped", base_url=ENCODER, auth_token=KEY).get_text_embedding_batch(TEXTS)


def llama_index_embeds_as_openai():
    from llama_index.embeddings.openai import OpenAIEmbedding

    return OpenAIEmbedding(api_base=f"{ENCODER}/v1", api_key=KEY).get_text_embedding_batch(TEXTS)


def llama_index_ranks():
    from llama_index.core.schema import NodeWithScore, TextNode
    from llama_index.postprocessor.tei_rerank import TextEmbeddingInference

    ranker = TextEmbeddingInference(base_url=RANKER, auth_token=f"Bearer {KEY}")
    found = ranker.postprocess_nodes([NodeWithScore(node=TextNode(text=text)) for text in TEXTS], query_str=QUERY)
    return [[TEXTS.index(node.text), node.score] for node in found]


def haystack_embeds():
    from haystack import Document
    from haystack.utils import Secret
    from haystack_integrations.components.embedders.huggingface_api import HuggingFaceAPIDocumentEmbedder

    embedder = HuggingFaceAPIDocumentEmbedder("text_embeddings_inference", {"url": ENCODER}, Secret.from_token(KEY))
    return [one.embedding for one in embedder.run([Document(content=text) for text in TEXTS])["documents"]]


def haystack_embeds_as_openai():
    from haystack import Document
    from haystack.components.embedders import OpenAIDocumentEmbedder
    from haystack.utils import Secret

    embedder = OpenAIDocumentEmbedder(Secret.from_token(KEY), api_base_url=f"{ENCODER}/v1")
    return [one.embedding for one in embedder.run([Document(content=text) for text in TEXTS])["documents"]]


def haystack_ranks():
    from haystack import Document
    from haystack.utils import Secret
    from haystack_integrations.components.rankers.huggingface_api import HuggingFaceTEIRanker

    ranker = HuggingFaceTEIRanker(url=RANKER, token=Secret.from_token(KEY))
    found = ranker.run(QUERY, [Document(content=text) for text in TEXTS])["documents"]
    return [[TEXTS.index(one.content), one.score] for one in found]


def litellm_embeds_as_openai():
    import litellm

    found = litellm.embedding("openai/shipped", TEXTS, api_base=f"{ENCODER}/v1", api_key=KEY)
    return [row["embedding"] for row in found.data]


def litellm_ranks():
    import litellm

    found = litellm.rerank("huggingface/shipped", QUERY, TEXTS, top_n=len(TEXTS), api_base=RANKER, api_key=KEY)
    return [[row["index"], row["relevance_score"]] for row in found.results]


def langchain_embeds_as_openai():
    from langchain_openai import OpenAIEmbeddings

    embedder = OpenAIEmbeddings(base_url=f"{ENCODER}/v1", api_key=KEY, check_embedding_ctx_length=False)
    return embedder.embed_documents(TEXTS)


def langchain_sends_token_ids():
    # This points tiktoken to LiteLLM's copy of its vocabulary, which it would otherwise download.
    import litellm.litellm_core_utils.default_encoding  # noqa: F401
    import openai
    from langchain_openai import OpenAIEmbeddings

    try:
        return OpenAIEmbeddings(base_url=f"{ENCODER}/v1", api_key=KEY).embed_documents([QUERY])
    except openai.UnprocessableEntityError as refusal:
        return refusal.body["message"]


CALLS = [
    llama_index_embeds,
    llama_index_embeds_as_openai,
    llama_index_ranks,
    haystack_embeds,
    haystack_embeds_as_openai,
    haystack_ranks,
    litellm_embeds_as_openai,
    litellm_ranks,
    langchain_embeds_as_openai,
    langchain_sends_token_ids,
]

sys.addaudithook(only_to_the_servers)
os.environ |= {
    "HAYSTACK_TELEMETRY_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    # Otherwise it reads any .env file that it finds.
    "LITELLM_MODE": "PRODUCTION",
}
print(json.dumps({call.__name__: call() for call in CALLS}))
