"""Builds vLLM's real configuration from command lines, for a GPU that is only described.

The arguments are a folder, and JSON that gives for each case its GPU, its model and its options.
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import torch
import vllm.platforms

sys.modules["vllm._C_stable_libtorch"] = vllm._C_stable_libtorch = MagicMock()
sys.modules["vllm.vllm_flash_attn"] = MagicMock()
for question in ("cutlass_scaled_mm_supports_block_fp8", "cutlass_scaled_mm_supports_fp8"):
    setattr(torch.ops._C, question, lambda capability: False)
from vllm.platforms.cuda import NonNvmlCudaPlatform  # noqa: E402
from vllm.platforms.interface import DeviceCapability  # noqa: E402

GPUS = {"H100": ((9, 0), 132), "A100": ((8, 0), 108)}


class Described(NonNvmlCudaPlatform):
    gpu = "H100"
    get_device_name = classmethod(lambda cls, device_id=0: f"NVIDIA {cls.gpu}")
    get_device_capability = classmethod(lambda cls, device_id=0: DeviceCapability(*GPUS[cls.gpu][0]))
    num_compute_units = classmethod(lambda cls, device_id=0: GPUS[cls.gpu][1])
    get_device_total_memory = classmethod(lambda cls, device_id=0: 80 * 2**30)
    device_count = classmethod(lambda cls: 8)
    get_global_graph_pool = import_kernels = classmethod(lambda cls: None)


vllm.platforms._current_platform = Described()

from models import save  # noqa: E402
from vllm.engine.arg_utils import EngineArgs  # noqa: E402
from vllm.entrypoints.common.cli_args import make_arg_parser  # noqa: E402
from vllm.model_executor.layers.mamba.abstract import get_mamba_num_speculative_blocks  # noqa: E402
from vllm.usage.usage_lib import UsageContext  # noqa: E402
from vllm.utils.argparse_utils import FlexibleArgumentParser  # noqa: E402
from vllm.v1.attention.backends.mla import triton_mla  # noqa: E402
from vllm.v1.worker.gpu import cudagraph_utils  # noqa: E402

DENSE = {"vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 36}
DENSE |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 131072}
EXPERTS = DENSE | {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
LATENT = DENSE | {"num_attention_heads": 16, "num_key_value_heads": 16, "kv_lora_rank": 512, "n_routed_experts": 64}
RECURRENT = DENSE | {"layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 9, "mtp_num_hidden_layers": 1}
MODELS = {
    "dense": ("Qwen3ForCausalLM", "qwen3", DENSE),
    "experts": ("Qwen3MoeForCausalLM", "qwen3_moe", EXPERTS),
    "latent": ("DeepseekV3ForCausalLM", "deepseek_v3", LATENT),
    "sparse": ("DeepseekV32ForCausalLM", "deepseek_v3", LATENT | {"index_topk": 2048}),
    "recurrent": ("Qwen3_5ForCausalLM", "qwen3_5_text", RECURRENT),
    "recurrent without replay": ("Qwen3NextForCausalLM", "qwen3_next", EXPERTS | RECURRENT),
    "mamba": ("NemotronHForCausalLM", "nemotron_h", DENSE | {"hybrid_override_pattern": "M-M*" * 9}),
    "recurrent without rollback": ("BailingMoeV2_5ForCausalLM", "llama", DENSE | {"layer_group_size": 4}),
}


def graphs(config):
    """The kind of graph that vLLM's own dispatcher gives each step, by its requests and the tokens of each."""
    widths = config.get_decode_cudagraph_query_lens(config.uniform_decode_query_len)
    with patch.object(cudagraph_utils, "get_pp_group"):
        manager = cudagraph_utils.CudaGraphManager(config, "cpu", config.compilation_config.cudagraph_mode, widths)
    manager._graphs_captured = True
    loads = [load for load in (1, 2, 8, 12, 16, 32, 64, 128, 256, 512) if load <= config.scheduler_config.max_num_seqs]
    shapes = ((load, width) for load in loads for width in (1, 2, 3, 4, 6, 8, 16, 32))
    return [(load, width, manager.dispatch(load, load * width, width, 0).cg_mode.name) for load, width in shapes]


def latent_workspace(config):
    """The bytes that Triton's latent attention reserves, by its own function."""
    reserved = []
    workspace = SimpleNamespace(get_simultaneous=lambda wanted: reserved.append(torch.Size(wanted[0]).numel() * 4))
    rows = config.scheduler_config.max_num_seqs * config.uniform_decode_query_len
    stubs = {"is_workspace_manager_initialized": lambda: True, "current_workspace_manager": lambda: workspace}
    with patch.multiple(triton_mla, **stubs):
        triton_mla._reserve_attn_logits_workspace(config, rows, LATENT["num_attention_heads"], LATENT["kv_lora_rank"])
    return reserved[0]


def main(folder, cases):
    parser, results = make_arg_parser(FlexibleArgumentParser()), []
    paths = {name: save(folder / name, *kind, **config) for name, (*kind, config) in MODELS.items()}
    for gpu, model, options in cases:
        Described.gpu = gpu
        args = EngineArgs.from_cli_args(parser.parse_args(["--model", paths[model], *options]))
        config = args.create_engine_config(UsageContext.OPENAI_API_SERVER)
        speculation = config.speculative_config
        result = config.additional_config.get("surecall", {}) | {
            "overlaps": config.scheduler_config.async_scheduling,
            "long prefill": config.scheduler_config.long_prefill_token_threshold,
            "sequences": config.scheduler_config.max_num_seqs,
            "scheduler": config.scheduler_config.get_scheduler_cls().__name__,
            "speculator": speculation and speculation.speculator_config.speculator_class.rpartition(".")[2],
            "graphs": graphs(config),
            "token histories on the gpu": speculation and speculation.speculator_config.prefer_dense_token_history,
            "states for drafts": get_mamba_num_speculative_blocks(config) if config.model_config.is_hybrid else 0,
            "latent workspace": latent_workspace(config) if config.model_config.use_mla else 0,
        }
        results.append(result)
    print(json.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
