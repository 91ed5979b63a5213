"""What a model does beside chat turns: plain completions, embeddings and reranking."""
