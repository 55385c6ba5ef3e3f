"""Texts, pairs and pages to windows of token ids. Nothing here imports torch, so it runs in light processes."""
