"""Files of a dataset on the Hugging Face Hub.

Its client finds them, and honours HF_ENDPOINT and HF_TOKEN. It cannot resume, so we fetch them.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from nearproof.data.cache import cache_path, is_whole
from nearproof.data.download import download
from nearproof.errors import MachineError
from nearproof.progress import Progress


def fetch_from_hub(repository: str, places: Sequence[str], progress: Progress) -> Path:
    """`places` are the paths in the repository at which one file may lie, the likeliest first."""
    folder = cache_path("downloads", repository)
    if kept := [folder / place for place in places if is_whole(folder / place)]:
        return kept[0]
    # Not at the top: it takes longer to import than most commands take to start.
    from huggingface_hub import get_hf_file_metadata, get_token, hf_hub_url
    from huggingface_hub.errors import RemoteEntryNotFoundError

    name, problem = Path(places[0]).name, f"it has no file {' or '.join(places)}"
    for place in places:
        progress(f"Downloading {name}", 0, None)
        url = hf_hub_url(repository, place, repo_type="dataset")
        try:
            etag = get_hf_file_metadata(url).etag or ""
        except RemoteEntryNotFoundError:
            continue
        except Exception as error:  # the client passes on those of whichever HTTP library it has
            problem = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
            break
        # That of a large file is its hash, which also exposes a part of another revision.
        checksum = f"sha256:{etag}" if re.fullmatch("[0-9a-f]{64}", etag) else None
        for part in (folder / ".cache" / "huggingface").rglob("*.incomplete"):  # the client's
            part.unlink(missing_ok=True)
        return download(
            url, folder / place, checksum=checksum, progress=progress, token=get_token()
        )
    raise MachineError(
        f"{name} cannot be fetched from {repository} on the Hugging Face Hub: {problem}. Run the "
        f"command again, or get the file another way and save it as {folder / places[0]}."
    )
