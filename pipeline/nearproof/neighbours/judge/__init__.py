"""Checks answers, writes the official result files, and scores them. Never imports a submission."""

from nearproof.errors import InvalidOutput
from nearproof.neighbours.judge.probes import Judge, Probe
from nearproof.neighbours.judge.scores import Verdict, decide

__all__ = ["InvalidOutput", "Judge", "Probe", "Verdict", "decide"]
