"""The embedded engine. Its modules import torch, so they are loaded only for a model that uses it."""
