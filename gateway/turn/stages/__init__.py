"""The stages that a turn's output passes on its way to the client. `gateway.turn.loop` chains them."""
