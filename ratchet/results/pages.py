"""Fills the templates of the HTML pages. Every value is escaped."""

from jinja2 import Environment, PackageLoader, StrictUndefined


def render_page(template: str, **values: object) -> str:
    loader = PackageLoader("ratchet.results")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return templates.get_template(f"{template}.html.jinja").render(values)
