"""Engines turn token ids, a grammar and sampling settings into token ids."""
