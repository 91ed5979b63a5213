# See docs/kubernetes.md. An install needs `image`, and `keysSecret` or `config.keys`.

# The image that you built from Dockerfile.gpu, with its tag. The gateway, routers and engines all run it.
image: ""
imagePullSecrets: []

# A Secret whose entry SURECALL_API_KEY holds operator keys, separated by commas.
keysSecret: ""
# A Secret whose entry HF_TOKEN opens gated models.
hubSecret: ""

# Entries of models.yaml, with two more keys: `id` names the model's pods, and `engines` replaces any of the
# settings of that name below. An entry with `url` or `base` gets no pods, and takes neither.
models:
  - id: granite
    name: ibm-granite/granite-4.0-350m
    aliases: ["gpt-*", "o[0-9]*", "claude-*", "gemini-*", "deepseek-*", "qwen-*"]
    context_length: 32768

# The rest of models.yaml, such as `keys` and `limits`. With `state_url`, the chart runs no Valkey of its own.
config:
  limits:
    drain_seconds: 30

gateway:
  replicas: 2
  serviceType: ClusterIP
  # A Secret of type kubernetes.io/tls. With it the gateway speaks HTTPS.
  tlsSecret: ""
  # Who may connect, as the `from` of a NetworkPolicy. With none listed, anyone may.
  allowFrom: []
  env: []
  # For files that `config` or a model names, such as an audit log or a chat template.
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  resources:
    requests: {cpu: "1", memory: 2Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

engines:
  replicas: 1
  # For each replica. More than one sets --tensor-parallel-size.
  gpus: 1
  speculation: auto
  # Options for `vllm serve`. They win over the chart's.
  args: []
  env: []
  # /dev/shm, which vLLM's processes talk through. It counts towards a memory limit.
  sharedMemory: 8Gi
  # The volume for weights that each replica gets.
  storage: 100Gi
  storageClass: ""
  # How long a download and a start may take before the pod is restarted.
  startupSeconds: 3600
  runtimeClassName: ""
  resources:
    requests: {cpu: "4", memory: 16Gi}
  nodeSelector: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  affinity: {}

# A ReadWriteMany claim that all engines and gateways mount at /weights, in place of a volume each.
weightsClaim: ""

router:
  # Each replica keeps its own record of which engine has which prefix cached.
  replicas: 1
  policy: cache_aware
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

valkey:
  image: valkey/valkey:9.1.0
  # Left empty, one is made at the first install and kept. Set it where manifests are rendered without a cluster,
  # as by Argo CD, or each rendering makes a new one.
  password: ""
  # Stored responses take at most a third of this, and at most `store_mb`. Request twice as much, for when it
  # rewrites its file.
  maxMemory: 1gb
  storage: 8Gi
  storageClass: ""
  resources:
    requests: {cpu: 250m, memory: 2Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
