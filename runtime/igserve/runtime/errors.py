"""Failures whose message is meant for the user. Any other exception is a fault of the server."""


class RefusalError(Exception):
    pass


class InvalidInputError(RefusalError):
    """The request would be wrong on any server."""


class OversizedError(RefusalError):
    """gRPC has dropped the request."""


class UnknownModelError(RefusalError):
    pass


class UnsupportedError(RefusalError):
    """The request is sound, but this model or machine cannot do it."""


class DeadlineError(RefusalError):
    """There is too little time for any answer."""


class BundleError(RefusalError):
    """A bundle is missing, damaged, or from a later release."""


class UnauthenticatedError(RefusalError):
    pass


class TransientError(RefusalError):
    """The same call may succeed later, or elsewhere."""

    def __init__(self, message: str, retry_seconds: float) -> None:
        super().__init__(message)
        self.retry_seconds = retry_seconds


class OverloadedError(TransientError):
    pass


class UnavailableError(TransientError):
    pass


class BrokenError(UnavailableError):
    """The service will never answer again, and its process should end."""

    def __init__(self, message: str) -> None:
        super().__init__(message, retry_seconds=0.5)
