"""Fills the page's template."""

import jinja2

from informer_fast.forecast.report.data import ReportData

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_report(data: ReportData) -> str:
    """The whole page, to be saved as UTF-8. The same data gives the same text."""
    return _TEMPLATES.get_template("page.html").render(data=data)
