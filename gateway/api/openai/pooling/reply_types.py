"""The replies for embeddings and for reranking, as the API reference describes them."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict


class PoolingUsage(TypedDict):
    prompt_tokens: int
    total_tokens: int


class Embedding(TypedDict):
    """With `encoding_format: base64`, the vector is the base64 of its little-endian 32-bit floats."""

    object: Literal["embedding"]
    index: int
    embedding: list[float] | str


class Embeddings(TypedDict):
    object: Literal["list"]
    model: str
    data: list[Embedding]
    usage: PoolingUsage


class Document(TypedDict):
    text: str


class Ranked(TypedDict):
    index: int
    relevance_score: float
    document: NotRequired[Document]


class Ranking(TypedDict):
    """The most relevant document stands first."""

    id: str
    model: str
    results: list[Ranked]
    usage: PoolingUsage
