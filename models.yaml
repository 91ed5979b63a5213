# The models that `surecall serve` offers. docs/configuration.md lists every key.
models:
  - name: ibm-granite/granite-4.0-350m            # a hub id or a folder
    # Other names to answer to, so that a client changes only base_url:
    aliases: ["gpt-*", "o[0-9]*", "claude-*", "gemini-*", "deepseek-*", "qwen-*"]
    engine: auto                                  # vllm with an NVIDIA GPU, else embedded

  # One GPU:
  # - name: Qwen/Qwen3-8B
  #   engine: vllm
  #   context_length: 32768
  #   sampling: {temperature: 0.7, top_p: 0.8}

  # Several GPUs:
  # - name: Qwen/Qwen3-32B
  #   engine: vllm
  #   gpus: [0, 1]
  #   args: [--tensor-parallel-size, "2"]

  # Embeddings, under a short name:
  # - name: minilm
  #   source: sentence-transformers/all-MiniLM-L6-v2
  #   task: embed
  #   aliases: ["text-embedding-*"]

  # A vLLM or vllm-router that is already running:
  # - name: Qwen/Qwen3-14B
  #   url: http://127.0.0.1:8100
