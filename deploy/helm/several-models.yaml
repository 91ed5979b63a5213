# Values for a chat model on two replicas of two GPUs each, an embedding model, and a key with quotas.
# Replace the image and the key's hash, which `surecall key` makes.
image: registry.example.com/surecall:0.1.0
keysSecret: surecall-keys

models:
  - id: chat
    name: Qwen/Qwen3-32B
    aliases: ["gpt-*", "claude-*"]
    context_length: 32768
    engines:
      replicas: 2
      gpus: 2
      storage: 200Gi
      args: [--kv-cache-dtype, fp8]
  - id: embed
    name: Qwen/Qwen3-Embedding-0.6B
    task: embed
    aliases: ["text-embedding-*"]
    engines:
      storage: 20Gi

config:
  keys:
    - name: support-bot
      sha256: "0000000000000000000000000000000000000000000000000000000000000000"
      requests_per_minute: 600
      tokens_per_day: 50000000
  limits:
    drain_seconds: 120
