"""Finding damage in a run's files before it is taken for weights."""

import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from rlcourse.errors import first_line
from rlcourse.train.storage import migration


def checkpoint_damage(path: Path, rank: int = 0, processes: int = 1) -> str | None:
    """What is wrong with this process's share of a checkpoint, if anything.

    torch stores each tensor as a small zip archive, and so with a CRC-32 that it never checks.
    """
    import torch.distributed.checkpoint as dcp

    file = "state.json"
    try:
        state = migration.upgrade_state(json.loads((path / file).read_bytes()))
        if not {"step", "row", "collector"} <= state.keys():
            raise ValueError("it lacks entries")
        for file, checksum in state["checksums"].items():
            if zlib.crc32((path / file).read_bytes()) != checksum:
                raise ValueError("its checksum is wrong")
        file = ".metadata"
        index: Any = dcp.FileSystemReader(path).read_metadata()
        for item in list(index.storage_data.values())[rank::processes]:
            file = item.relative_path
            with (path / file).open("rb") as data:
                data.seek(item.offset)
                if zipfile.ZipFile(io.BytesIO(data.read(item.length))).testzip():
                    raise ValueError("a tensor's checksum is wrong")
    except Exception as error:
        return f"{file}: {first_line(error)}"
    return None


def checksums(checkpoint: Path) -> dict[str, int]:
    """Of the files besides the tensors', such as the one that says where each tensor lies."""
    files = [path for path in sorted(checkpoint.iterdir()) if path.suffix != ".distcp"]
    return {path.name: zlib.crc32(path.read_bytes()) for path in files}


def model_damage(folder: Path) -> str | None:
    """What is wrong with the weight files of a run's model, if they are missing or cut short."""
    files = sorted(folder.glob("model*.safetensors"))
    for file in files:
        try:
            with safe_open(file, "pt"):
                pass
        except (SafetensorError, OSError) as error:
            return f"{file} is damaged ({first_line(error)})"
    whole = len(files) == 1 and files[0].name == "model.safetensors"
    whole |= bool(files) and files[-1].stem.endswith(f"-of-{len(files):05}")
    return None if whole else f"{folder} lacks its weights"
