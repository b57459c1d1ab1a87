"""A challenge's result files and its rule for recall. `scoring.evaluator` names a file here."""

import importlib

from nearproof.neighbours.evaluators.base import Evaluator
from nearproof.neighbours.rules import NeighbourTask


def evaluator_of(task: NeighbourTask) -> Evaluator:
    module = importlib.import_module(f"{__name__}.{task.scoring.evaluator}")
    evaluator: Evaluator = module.EVALUATOR(task)
    return evaluator
