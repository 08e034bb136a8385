"""What the command line gives to a suite."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path


class UsageError(Exception):
    """The suite cannot run with these settings, or on this machine."""


@dataclass(frozen=True)
class Settings:
    device: str
    backends: tuple[str, ...]
    out: Path
    quick: bool = False
    lengths: tuple[int, ...] = ()  # in place of a suite's own
    rounds: int = 5
    heap: str = "default"
    only: tuple[str, ...] = ()
    seeds: int = 3
    etth1: Path | None = None
    train_flags: tuple[str, ...] = ()

    def choose(self, *groups: Collection[str]) -> list[list[str]]:
        """Of each group of names, those that `--only` lists, or all if it lists none of them."""
        known = [name for group in groups for name in group]
        if unknown := set(self.only) - set(known):
            raise UsageError(f"--only takes {', '.join(known)}; not {', '.join(sorted(unknown))}")
        return [[x for x in group if x in self.only] or list(group) for group in groups]

    def need_etth1(self) -> Path:
        if not (self.etth1 and self.etth1.is_file()):
            raise UsageError("it needs the path of ETTh1.csv in --etth1")
        return self.etth1
