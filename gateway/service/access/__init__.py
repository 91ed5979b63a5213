"""API keys, and the rate limits and quotas that each key has."""
