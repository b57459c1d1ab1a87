"""nearproof's own entry: what `nearproof fit multilingual` does, as a run's fit stage."""

from pathlib import Path
from typing import Any

from nearproof.entries import multilingual
from nearproof.kinds.multilingual.data.layout import Folder
from nearproof.kinds.multilingual.metric import Ranking
from nearproof.progress import Progress


def fit(
    dataset_dir: Path, submission_dir: Path, k: int, progress: Progress
) -> list[dict[str, Any]]:
    data = Folder(dataset_dir, k)
    fitted = multilingual.fit(
        data.pools("development"), data.texts(progress), k=k, progress=progress
    )
    fitted.save(submission_dir)
    return [
        {
            "params": {
                **candidate.params,
                **({"chosen": True} if candidate is fitted.chosen else {}),
            },
            "seconds": candidate.time_s,
            **vars(Ranking.join(candidate.rankings)),
        }
        for candidate in fitted.candidates
    ]
