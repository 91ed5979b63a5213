"""The HTTP APIs. Each module translates one wire protocol to and from the neutral types."""
