"""Results as one self-contained HTML file, or inline in a notebook."""

from igserve.client.report.document import Report, inline, write_report

__all__ = ["Report", "inline", "write_report"]
