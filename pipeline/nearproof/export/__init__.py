"""Writes a submission in the form that its challenge accepts."""

from pathlib import Path

EXPORTS = Path("exports")
"""The folder of the exports that are given no other."""
