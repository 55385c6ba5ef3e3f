from igserve.runtime.errors import RefusalError


class ExportError(RefusalError):
    """The checkpoint cannot be trained, or become a bundle, for the reason given."""


class MismatchError(ExportError):
    """A part of the bundle runs, and gives other answers than transformers does."""
