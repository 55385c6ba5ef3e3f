from igserve.runtime.errors import RefusalError


class ExportError(RefusalError):
    """The checkpoint cannot be trained, or become a bundle, for the reason given."""
