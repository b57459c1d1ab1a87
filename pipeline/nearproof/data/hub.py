"""Files of a dataset on the Hugging Face Hub. Its client resumes them, and honours HF_ENDPOINT."""

from collections.abc import Sequence
from pathlib import Path

from nearproof.data.cache import cache_path, require_space
from nearproof.errors import MachineError
from nearproof.progress import Progress


def fetch_from_hub(repository: str, places: Sequence[str], progress: Progress) -> Path:
    """`places` are the paths in the repository at which one file may lie, the likeliest first."""
    folder = cache_path("downloads", repository)
    if kept := [folder / place for place in places if (folder / place).is_file()]:
        return kept[0]
    # Not at the top: it takes longer to import than most commands take to start.
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
    from huggingface_hub.errors import RemoteEntryNotFoundError

    name, problem = Path(places[0]).name, f"it has no file {' or '.join(places)}"
    for place in places:
        progress(f"Downloading {name}", 0, None)
        try:
            size = get_hf_file_metadata(hf_hub_url(repository, place, repo_type="dataset")).size
            require_space(folder / place, (size or 0) - _begun_bytes(folder), f"Downloading {name}")
            return Path(hf_hub_download(repository, place, repo_type="dataset", local_dir=folder))
        except RemoteEntryNotFoundError:
            continue
        except MachineError:
            raise
        except Exception as error:  # the client passes on those of whichever HTTP library it has
            problem = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
            break
    raise MachineError(
        f"{name} cannot be fetched from {repository} on the Hugging Face Hub: {problem}. Run the "
        f"command again, or get the file another way and save it as {folder / places[0]}."
    )


def _begun_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*.incomplete"))
