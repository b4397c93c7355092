"""The report of a run or of a matrix, as one HTML file."""

from dashboards.report.run import Evidence, report_page

__all__ = ["Evidence", "report_page"]
