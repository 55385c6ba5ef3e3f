from igserve.runtime.errors import RefusalError


class ExportError(RefusalError):
    """The checkpoint cannot become a bundle, for the reason given."""
