"""The limits of a run in the workbench, and the message with which each stops it."""

from msgspec import Struct

MIB = 1024 * 1024
LONGEST_SOURCE = 100_000
MOST_RUNS = 4


class Limits(Struct, frozen=True, kw_only=True):
    cpu_seconds: int = 5
    seconds: float = 600
    """By the clock, waiting for a person included."""
    memory_mib: int = 512
    steps: int = 2000
    shown_mib: int = 16
    scratch_mib: int = 5
    scratch_entries: int = 500

    @property
    def phrases(self) -> dict[str, str]:
        return {
            "cpu": f"{self.cpu_seconds} s of processor time",
            "clock": f"{self.seconds:g} s in all",
            "memory": f"{self.memory_mib} MiB of memory",
            "steps": f"{self.steps:,} steps",
            "shown": f"{self.shown_mib} MiB of timeline and result",
            "scratch": f"{self.scratch_mib} MiB in {self.scratch_entries} files and folders",
        }

    def reached(self, *names: str) -> str:
        phrases = " or ".join(self.phrases[name] for name in names)
        return f"the run reached the workbench's limit of {phrases}"
