"""What can go wrong in the lab."""


class LabError(Exception):
    """The lab could not do what was asked. The message says why."""


class WaitTimeout(LabError):
    """A condition did not come true in time."""


class ApiError(LabError):
    """The API server refused a request."""

    def __init__(self, request: str, status: int, message: str) -> None:
        super().__init__(f"{request} answered {status}: {message}")
        self.status = status
