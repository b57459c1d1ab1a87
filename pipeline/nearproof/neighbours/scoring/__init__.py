"""The `scoring` section of a task: which probe counts, what it must reach, and what it earns."""

from typing import Annotated

from pydantic import Field

from nearproof.neighbours.scoring.fastest import FastestAtGate
from nearproof.neighbours.scoring.first_probe import ScoreFirstProbe

Scoring = Annotated[FastestAtGate | ScoreFirstProbe, Field(discriminator="rule")]
