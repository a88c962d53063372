"""The error of the NVIDIA backends. It is pickled on its way out of a worker."""


class Problem(Exception):
    """Something wrong with the node. The plugin reports it as one line; doctor shows both parts."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}; {self.remedy}"
