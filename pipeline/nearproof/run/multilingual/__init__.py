"""Drives a task of kind `multilingual`: fit, verify, audit, judge."""

from nearproof.run.multilingual.driver import drive

__all__ = ["drive"]
