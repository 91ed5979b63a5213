"""OpenAI's APIs: Chat Completions, Completions, Responses, and embeddings with reranking."""
