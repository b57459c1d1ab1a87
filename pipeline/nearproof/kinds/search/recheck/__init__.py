"""Tests whether the winning probe remembered its answers: evidence, then a decision."""
