"""What outlives a request: stored responses, and the Valkey that gateway processes may share."""
