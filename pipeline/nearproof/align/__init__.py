"""Learns a frozen function of (vector, language) that improves cross-language retrieval.

docs/transform.md explains the methods. Nothing here knows about tasks, files or containers.
"""
