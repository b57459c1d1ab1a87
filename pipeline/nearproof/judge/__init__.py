"""Checks answers, writes the official result files, and scores them. Never imports a submission."""

from nearproof.judge.answers import InvalidOutput
from nearproof.judge.probes import Judge, Probe
from nearproof.judge.scores import Verdict, decide

__all__ = ["InvalidOutput", "Judge", "Probe", "Verdict", "decide"]
