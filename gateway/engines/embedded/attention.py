"""Attention over a continuous batch on a CPU, one request at a time.

transformers' SDPA scores every query against the keys of the whole batch and masks the other
requests' out, so a step's cost grows with the square of the batch. An accelerator keeps that
one large call, since it pays for each launch.
"""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from transformers.integrations.sdpa_attention import sdpa_attention_forward


def by_request(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """Returns the attention's output. It stands in for `sdpa_attention_forward`, for every model in the process."""
    batched = options.get("write_index") and options.get("position_bias") is None
    if not batched or attention_mask is None or not query.is_cpu:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    rows = [slice(*span) for span in pairwise(options["cu_seq_lens_q"].tolist())]
    columns = [slice(*span) for span in pairwise(options["cu_seq_lens_k"].tolist())]
    parts = []
    for row, column in zip(rows, columns, strict=True):
        if row.start < row.stop:
            own = query[:, :, row], key[:, :, column], value[:, :, column], attention_mask[..., row, column]
            parts.append(sdpa_attention_forward(module, *own, **options)[0])
    return torch.cat(parts, dim=1), None
