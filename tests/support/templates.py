"""Real chat templates from the `trl` package, each on a small tokenizer that has its markers as tokens."""

import re
from functools import cache
from importlib.metadata import distribution

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from gateway.prompt.checkpoint import Checkpoint
from gateway.prompt.prompter import Prompter
from tests.support.traits import TRAITS

FOLDER = distribution("trl").locate_file("trl/chat_templates")
IMAGE_ONLY = {"idefics2", "idefics3", "llava_next", "smolvlm", "smolvlm_v2"}
NAMES = sorted({path.stem for path in FOLDER.glob("*.jinja") if "_training" not in path.stem} - IMAGE_ONLY)

_MARKER = re.compile(
    r'<\|[\w"/]+\|?>|<\w+\|>|<｜[\w▁]+｜>|\[/?[A-Z_]{4,}\]|<\w+_of_turn>|<\w+_function_call>|<escape>|｜DSML｜'
    r"|</?(?:tool_call|tool_response|think|arg_key|arg_value|function_calls|assistant)>"
)
_UNWRITTEN = {
    "llama3_1": ["<|python_tag|>"],
    "phi4_mini": ["<|tool_call|>", "<|/tool_call|>"],
    "lfm2": ["<|tool_call_start|>", "<|tool_call_end|>"],
    "lfm2_v3": ["<|tool_call_start|>", "<|tool_call_end|>"],
}
"""Tokens that these models have and their templates never write."""


@cache
def _base():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    corpus = ['"}}\n</', '"], "', "1}\n", ">\n<", "')]", '{"name": "', "\n\n<", "</parameter>\n", "é世"] * 5
    tokenizer.train_from_iterator(
        corpus, trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    )
    return tokenizer.to_str()


def checkpoint(name):
    """For a template of `trl`'s, or one of our own in `TRAITS`."""
    template = TRAITS.get(name) or (FOLDER / f"{name}.jinja").read_text()
    source = "".join(template.values()) if isinstance(template, dict) else template
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(_base()), bos_token="<s>", eos_token="</s>")
    markers = sorted({*_MARKER.findall(source), "<|user|>", "<|assistant|>", *_UNWRITTEN.get(name, [])})
    tokenizer.add_tokens([marker for marker in markers if marker.startswith("[")], special_tokens=True)
    tokenizer.add_tokens([marker for marker in markers if not marker.startswith("[")])
    tokenizer.chat_template = template
    return Checkpoint(tokenizer, {}, {})


@cache
def prompter(name, format_name=None):
    return Prompter(checkpoint(name), format_name)


def any_split(vocabulary, text, random):
    """`text` in tokens cut at random places."""
    ids = []
    for piece in vocabulary.pieces(text):
        while piece and isinstance(piece, str):
            size = random.randint(1, 8)
            ids += vocabulary.tokenizer.greedy_tokenize(piece[:size])
            piece = piece[size:]
        ids += [piece] if isinstance(piece, int) else []
    return ids


def speaking(format_name, markers_as_tokens):
    """A model that writes this format. Its tokenizer has the format's markers as control tokens, or has not."""
    own = {"gemma4": "gemma4", "glm": "glm5", "harmony": "gptoss", "lfm": "lfm2", "olmo": "olmo3_instruct"}
    own |= {"deepseek-v4": "deepseekv4_1_flash", "mistral": "mistral_large_4", "mistral-nemo": "mistral_nemo"}
    return prompter(own.get(format_name, "qwen3") if markers_as_tokens else "smollm2", format_name)
