"""The two kinds of failure that users see without a traceback."""


class InputError(ValueError):
    """Bad input or usage. Each problem names its file, row or key, and the remedy."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class RunError(RuntimeError):
    """Good input that could not be worked on: a full disk, a lost cluster, a cancelled job."""


def taken_over(location: str) -> RunError:
    """For a run, or a task of one, that finds a later run in its folder."""
    return RunError(f"{location}: another run has taken over this folder.")
