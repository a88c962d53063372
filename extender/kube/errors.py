"""How a call to the API server can fail."""

from extender.runtime.loops import Transient


class ApiError(Transient):
    """`status` is the HTTP status, or 0 if no answer came."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{message} (HTTP {status})" if status else message)
        self.status = status
        self.message = message

    @property
    def may_have_happened(self) -> bool:
        """Whether the write may have been stored, or may be yet."""
        return not 400 <= self.status < 500 or self.status == 408

    @property
    def is_about_the_object(self) -> bool:
        """Whether this one object is refused, as invalid or by admission, so retries are futile."""
        return self.status in (400, 413, 422) or (self.status == 403 and "denied" in self.message)


class PageTooLarge(ApiError):
    """We stopped reading a page of a list, to spare memory. Ask for fewer objects."""

    def __init__(self) -> None:
        super().__init__(0, "a page of the list is too large")
