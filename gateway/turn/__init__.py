"""One turn of a model. Read `loop` first. Nothing here knows of HTTP, keys or metrics."""
