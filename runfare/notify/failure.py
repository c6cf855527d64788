"""Why a message did not arrive."""

from datetime import timedelta


class SendError(Exception):
    """Its text is shown and stored, so it never holds an address or a password."""

    def __init__(self, reason: str, *, permanent: bool = False, retry_after: timedelta | None = None) -> None:
        super().__init__(reason)
        self.permanent = permanent  # the same message to the same channel would fail again
        self.retry_after = retry_after


class PartlySent(SendError):
    """Some recipients have the mail. Those in `retry_to` were refused only for now."""

    def __init__(self, reason: str, retry_to: list[str]) -> None:
        super().__init__(reason)
        self.retry_to = retry_to
