"""The work that continuous batching cannot do: a prompt with images, and the logprobs of a prompt's own tokens."""

from collections.abc import Callable, Sequence
from io import BytesIO
from typing import Any

import PIL.Image
import PIL.ImageOps
import torch

from gateway.engines.base import Job, VisionSpec
from gateway.engines.embedded.sampler import BatchSampler, RowSampler, token_logprobs
from gateway.types import DecodedImage, TokenLogprobs
from grammars.vocabulary import Vocabulary

_CHUNK = 256
"""The number of tokens whose logits are held at once."""


@torch.inference_mode()
def prompt_logprobs(model: Any, prompt: list[int], count: int) -> list[TokenLogprobs]:
    """Returns the logprobs of the prompt from its second token on, each with `count` alternatives."""
    found, cache = [], None
    for start in range(0, len(prompt) - 1, _CHUNK):
        following = prompt[start + 1 : start + 1 + _CHUNK]
        ids = torch.tensor([prompt[start : start + len(following)]], device=model.device)
        output = model(input_ids=ids, past_key_values=cache, use_cache=True)
        cache = output.past_key_values
        found += token_logprobs(output.logits[0].float().log_softmax(-1), following, count)
    return found


class VisionRunner:
    """A runner of jobs with images, one at a time, by the model's own `generate`. It has no prefix cache."""

    def __init__(self, model: Any, vision: VisionSpec, vocabulary: Vocabulary) -> None:
        self._model = model
        self._vision = vision
        self._vocabulary = vocabulary
        self._sampler = BatchSampler(vocabulary.tokenizer)

    def run(self, job: Job, row: RowSampler, send: Callable[[int], bool]) -> None:
        """Generates the job's tokens. `send` takes each one, and says whether the job is still wanted."""

        def sample(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            return self._sampler.sample([row], scores)

        def is_done(ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            return torch.tensor([not send(int(ids[0, -1]))], device=ids.device)

        self._model.generate(
            **self._inputs(job),
            logits_processor=[sample],
            stopping_criteria=[is_done],
            max_new_tokens=job.max_tokens,
            eos_token_id=sorted(job.stop_tokens),
            pad_token_id=min(job.stop_tokens),
            do_sample=False,
            repetition_penalty=1.0,
        )

    def _inputs(self, job: Job) -> dict[str, torch.Tensor]:
        """Returns the model's inputs: the job's prompt, with each image's markup expanded.

        The processor gets only that markup, since it would read markers in the client's text as its own.
        """
        processor, markup = self._vision.processor, self._vision.markup
        text = processor.tokenizer.eos_token.join([markup] * len(job.images))
        images = [list(map(_opened, job.images))]
        inputs = dict(processor(text=[text], images=images, add_special_tokens=False, return_tensors="pt"))
        ids_shape = inputs["input_ids"].shape
        spans = _split(inputs["input_ids"][0].tolist(), [processor.tokenizer.eos_token_id])
        texts = [job.prompt[span] for span in _split(job.prompt, self._vocabulary.encode(markup))]
        for name, value in inputs.items():
            if value.shape == ids_shape:  # it has an entry for each token
                filler = 1 if name == "attention_mask" else 0
                parts = [ids if name == "input_ids" else [filler] * len(ids) for ids in texts]
                for index, span in enumerate(spans):
                    parts[index] = parts[index] + value[0, span].tolist()
                inputs[name] = value.new_tensor([[entry for part in parts for entry in part]])
        dtype, device = self._model.dtype, self._model.device
        return {name: v.to(device, dtype if v.is_floating_point() else v.dtype) for name, v in inputs.items()}


def _opened(image: DecodedImage) -> PIL.Image.Image:
    """Returns the image as vLLM shows it: upright, and on white where it is transparent."""
    upright = PIL.ImageOps.exif_transpose(PIL.Image.open(BytesIO(image.data))).convert("RGBA")
    return PIL.Image.alpha_composite(PIL.Image.new("RGBA", upright.size, "white"), upright).convert("RGB")


def _split(ids: Sequence[int], separator: list[int]) -> list[slice]:
    starts = [at for at, id_ in enumerate(ids) if id_ == separator[0] and ids[at : at + len(separator)] == separator]
    return list(map(slice, [0, *(start + len(separator) for start in starts)], [*starts, len(ids)]))
