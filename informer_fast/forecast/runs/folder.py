"""Makes a run folder appear whole or not at all, and replaces only a run given --overwrite.

Until then everything is in `RUN.unfinished`, from which a killed run resumes.
"""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import safetensors.torch
from filelock import FileLock, Timeout
from torch import Tensor

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.runs.record import json_bytes
from informer_fast.forecast.settings import Settings

_RUN_ENTRY = re.compile(
    r"(run|metrics|repeats)\.json|(model|scored|linear)\.safetensors|checkpoint\.pth|attention\.npz"
    r"|(pred|true|metrics|real_prediction)\.npy|forecast\.csv|report\.html"
    r"|repeat_\d+(\.unfinished)?|\.partial-\w+"
)
_RECORD_KEYS = {"format_version", "settings", "schema", "split", "scaler"}
_KEPT_SUFFIXES = (".json", ".safetensors", ".pth", ".npy", ".npz")
_UNFINISHED_ENTRY = re.compile(r"request\.json|state\.safetensors|lock|new|old|\.partial-\w+")


def default_folder(parent: Path, stem: str, settings: Settings, latest: bool) -> Path:
    """A new name under `parent`, after the main settings; or the `latest` such name in use."""
    name = (
        f"{settings.model}_{stem[:40]}_ft{settings.features}_sl{settings.seq_len}"
        f"_ll{settings.label_len}_pl{settings.pred_len}_{settings.des[:20]}"
    )

    def numbered(number: int) -> Path:
        return parent / re.sub(r"[^\w.-]", "-", f"{name}_{number}")

    def is_taken(folder: Path) -> bool:
        return os.path.lexists(folder) or os.path.lexists(Unfinished(folder).path)

    first_free = next(number for number in count() if not is_taken(numbered(number)))
    return numbered(max(first_free - latest, 0))


def repeat_folder(folder: Path, repeat: int) -> Path:
    """Where each repetition of `--itr` goes: the first is the run itself."""
    return folder / f"repeat_{repeat}" if repeat else folder


def check_destination(folder: Path, overwrite: bool, data: object = None) -> None:
    """Finds out before training on `data`, not after it, whether the run can be saved."""
    resolved = folder.resolve()
    if resolved == Path.cwd() or os.path.ismount(resolved):
        raise UserError(f"--out {folder} cannot be replaced as a whole; name a new folder in it")
    if resolved.exists() and not resolved.is_dir():
        raise UserError(f"--out {folder} is a file, not a folder")
    if resolved.exists() and any(resolved.iterdir()):
        if not _stored_record(resolved):
            raise UserError(f"--out {folder} is not empty and is not a run; name a new folder")
        if not overwrite and any(resolved.glob("repeat_*.unfinished")):
            raise UserError(
                f"{folder} holds a run with an unfinished repeat; pass --resume to go on with it, "
                "or --overwrite to start anew"
            )
        if not overwrite:
            raise UserError(f"{folder} already holds a run; name a new folder or pass --overwrite")
        if isinstance(data, str | os.PathLike) and resolved in Path(data).resolve().parents:
            raise UserError(f"--overwrite would delete {data}, which holds the data")
        if foreign := next(_foreign_entries(resolved), None):
            raise UserError(f"--overwrite would delete {foreign}, which is no part of the run")
    nearest = next(parent for parent in resolved.parents if parent.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise UserError(f"--out {folder} cannot be created: {nearest} is not a writable folder")


def _foreign_entries(folder: Path) -> Iterator[Path]:
    expected = _UNFINISHED_ENTRY if folder.suffix == ".unfinished" else _RUN_ENTRY
    for path in sorted(folder.iterdir()):
        if not expected.fullmatch(path.name):
            yield path
        elif path.is_dir():
            yield from _foreign_entries(path)


def check_output(path: Path, source: object, run: Path) -> None:
    """Refuses an output path that is the input, the training data or a file of the run."""
    if path.is_dir() or not Path(os.path.realpath(path)).parent.is_dir():
        raise UserError(f"{path} must name a file in a folder that exists")
    kept = [file for file in run.rglob("*") if file.suffix in _KEPT_SUFFIXES]
    kept += [Path(source)] if isinstance(source, str | os.PathLike) else []
    if path.exists() and any(file.exists() and file.samefile(path) for file in kept):
        raise UserError(f"writing {path} would replace a file of the run, or the data")


def write_file(path: Path, content: bytes) -> None:
    """Writes where a shell's `>` would, and a plain file whole or not at all."""
    target = Path(os.path.realpath(path))
    if os.path.lexists(target) or path.exists():
        is_writable = os.access(target, os.W_OK) and os.access(target.parent, os.W_OK)
        if not (is_writable and target.is_file() and target.stat().st_nlink == 1):
            path.write_bytes(content)
            return
    partial = target.with_name(f".partial-{uuid.uuid4().hex}")
    try:
        with partial.open("xb") as file:
            _copy_permissions(target, partial)
            file.write(content)
        _flush(partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _copy_permissions(old: Path, new: Path) -> None:
    if old.exists():
        with suppress(OSError, AttributeError):  # not every user may, and Windows has no owners
            os.chown(new, old.stat().st_uid, old.stat().st_gid)
        shutil.copymode(old, new)


def checksums(folder: Path) -> dict[str, str]:
    files = sorted(folder.glob("*.safetensors"))
    return {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


def remove_partial_files(folder: Path) -> None:
    """The temporary files of an interrupted `write_file`."""
    for path in folder.glob(".partial-*"):
        path.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def finished_request(folder: Path) -> dict[str, Any] | None:
    return _stored_record(folder).get("request")


def _stored_record(folder: Path) -> dict[str, Any]:
    """Empty unless the run.json is ours, since other tools write files of that name too."""
    content = None
    with suppress(UserError):
        content = _read_json(folder / "run.json")
    return content if isinstance(content, dict) and content.keys() >= _RECORD_KEYS else {}


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes()) if path.is_file() else None
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from None


class Unfinished:
    """Beside its run, so that moving the results there is one atomic rename."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = Path(f"{folder.resolve()}.unfinished")
        self._state = self.path / "state.safetensors"
        self._new, self._old = self.path / "new", self.path / "old"

    def request(self) -> dict[str, Any] | None:
        return _read_json(self.path / "request.json")

    def has_state(self) -> bool:
        return self._state.is_file()

    @contextmanager
    def claimed(self) -> Iterator["Unfinished"]:
        """Keeps other processes out. The folder is kept afterwards only if it can be resumed."""
        if self.path.exists() and (not self.path.is_dir() or any(_foreign_entries(self.path))):
            raise UserError(f"{self.path} is in the way, and is no unfinished run; move it")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / "lock").acquire(blocking=False)
        except Timeout:
            raise UserError(f"another process is training into {self.folder}") from None
        try:
            with lock:
                self._restore_old()
                yield self
        finally:
            if not self.has_state():
                shutil.rmtree(self.path)

    def begin(self, request: dict[str, Any]) -> None:
        self.forget()
        write_file(self.path / "request.json", json_bytes(request))

    def forget(self) -> None:
        self._state.unlink(missing_ok=True)

    def save_state(self, state: dict[str, Tensor]) -> None:
        write_file(self._state, safetensors.torch.save(state))

    def load_state(self) -> dict[str, Tensor] | None:
        try:
            return safetensors.torch.load(self._state.read_bytes()) if self.has_state() else None
        except safetensors.SafetensorError as error:
            raise UserError(
                f"{self._state} is damaged ({error}); delete it to start anew"
            ) from None

    @contextmanager
    def results(self, overwrite: bool) -> Iterator[Path]:
        """An empty folder, which becomes the run once it has been filled."""
        shutil.rmtree(self._new, ignore_errors=True)
        self._new.mkdir()
        destination = self.folder.resolve()
        _copy_permissions(destination, self._new)
        yield self._new
        for path in self._new.iterdir():
            _flush(path)
            _copy_permissions(destination / path.name, path)
        try:
            check_destination(self.folder, overwrite)  # it may have changed during training
            shutil.rmtree(self._old, ignore_errors=True)
            if destination.exists():
                destination.rename(self._old)
            self._new.rename(destination)
        except (UserError, OSError) as error:
            self._restore_old()
            raise UserError(f"{error}. The finished run was kept in {self._new}") from None
        self.forget()

    def _restore_old(self) -> None:
        """Undoes a replacement that stopped between its two renames."""
        if self._old.exists() and self._new.exists() and not self.folder.exists():
            self._old.rename(self.folder.resolve())
