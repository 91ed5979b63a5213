"""The replies for embeddings and for reranking, as the API reference describes them."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict


class PoolingUsage(TypedDict):
    """The tokens that a request read."""

    prompt_tokens: int
    total_tokens: int


class Embedding(TypedDict):
    """One input's vector. With `encoding_format: base64`, it is the base64 of its little-endian 32-bit floats."""

    object: Literal["embedding"]
    index: int
    embedding: list[float] | str


class Embeddings(TypedDict):
    """The vectors of all inputs, in their order."""

    object: Literal["list"]
    model: str
    data: list[Embedding]
    usage: PoolingUsage


class Document(TypedDict):
    """The text of a ranked document."""

    text: str


class Ranked(TypedDict):
    """A document's index in the request, and its relevance to the query."""

    index: int
    relevance_score: float
    document: NotRequired[Document]


class Ranking(TypedDict):
    """The ranked documents. The most relevant one stands first."""

    id: str
    model: str
    results: list[Ranked]
    usage: PoolingUsage
