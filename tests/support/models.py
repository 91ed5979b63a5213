"""The small real models beside Granite, and pictures for them."""

import json
from base64 import b64encode
from io import BytesIO
from pathlib import Path

import PIL.Image
from huggingface_hub import snapshot_download

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
SEER, TINY = "HuggingFaceTB/SmolVLM-256M-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"


def changed_copy(model, folder, changes):
    """A folder that links to the files of `model`, but has `changes` made to some of its JSON files."""
    source = Path(snapshot_download(model, allow_patterns=["*.json", "*.txt", "*.jinja", "*.safetensors"]))
    (copy := folder / "model").mkdir()
    for path in source.iterdir():
        if path.name in changes:
            (copy / path.name).write_text(json.dumps(json.loads(path.read_text()) | changes[path.name]))
        else:
            (copy / path.name).symlink_to(path)
    return str(copy)


def quick_seer(folder):
    """It sees an image as one tile. By default it takes 17, and a CPU a minute for them."""
    return changed_copy(SEER, folder, {"preprocessor_config.json": {"size": {"longest_edge": 512}}})


def picture(colour="red", size=(64, 64), kind="PNG", **options):
    PIL.Image.new("RGB", size, colour).save(file := BytesIO(), kind, **options)
    return file.getvalue()


def data_url(data):
    return f"data:image/png;base64,{b64encode(data).decode()}"


def image_part(api, source):
    """`source` is a file's bytes, or a URL."""
    url = data_url(source) if isinstance(source, bytes) else source
    inline = {"type": "base64", "media_type": "image/png", "data": url.partition(",")[2]}
    return {
        "chat": {"type": "image_url", "image_url": {"url": url}},
        "messages": {"type": "image", "source": inline if url.startswith("data:") else {"type": "url", "url": url}},
        "responses": {"type": "input_image", "image_url": url},
    }[api]


PROMPTS = {"query": "query: ", "passage": "passage: ", "sts": "Find the like: "}
SCORE_TEMPLATE = (
    "{% macro said(by) %}{{ messages | selectattr('role', 'eq', by) | map(attribute='content') | join }}{% endmacro %}"
    "<|im_start|>system\nAnswer yes or no.<|im_end|>\n<|im_start|>user\n<Instruct>: {{ said('system') or 'Search.' }}\n"
    "<Query>: {{ said('query') }}\n<Document>: {{ said('document') }}<|im_end|>\n<|im_start|>assistant\n<think>"
)
"""A template laid out as Qwen3-Reranker's is."""


def prompted_embedder(folder):
    """An embedder whose files define `PROMPTS`, with `sts` as the default."""
    settings = {"prompts": PROMPTS, "default_prompt_name": "sts"}
    return changed_copy(EMBEDDER, folder, {"config_sentence_transformers.json": settings})


def templated_reranker(folder):
    """A model of Qwen3-Reranker's architecture and with such a template, but of one layer of random weights."""
    import torch
    from transformers import AutoTokenizer, Qwen3Config, Qwen3ForCausalLM

    tokenizer = AutoTokenizer.from_pretrained(TINY, chat_template=SCORE_TEMPLATE)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "head_dim": 64, "max_position_embeddings": 256}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}
    torch.manual_seed(0)
    config = Qwen3Config(vocab_size=len(tokenizer), tie_word_embeddings=True, initializer_range=0.2, **sizes, **counts)
    for part in (tokenizer, Qwen3ForCausalLM(config)):
        part.save_pretrained(folder / "reranker")
    return str(folder / "reranker")
