"""Editor support for source that may be half typed. Offsets count code points."""

from flux.lang.ide.completion import Completion, Completions, completions

__all__ = ["Completion", "Completions", "completions"]
