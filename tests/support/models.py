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
