"""A result as one HTML file that needs no network."""

from html import escape

from plotly.offline import get_plotlyjs

from vecsim.plots.sections import make_sections
from vecsim.plots.style import CONFIG, Figure
from vecsim.results.description import NEGATIVE_VERDICTS, POSITIVE_VERDICTS, Description, Table
from vecsim.results.formatters.dispatch import describe_result
from vecsim.results.result_data import ResultData

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 1280px; margin: 0 auto; padding: 16px; }
h1 { font-size: 1.4em; overflow-wrap: anywhere; } h2 { font-size: 1.1em; margin-top: 1.8em; }
p { margin: 0.3em 0; overflow-wrap: anywhere; } p.answer { font-size: 1.15em; font-weight: 600; }
p.warning { border-left: 4px solid #D55E00; padding: 4px 10px; background: #fdf1e8; }
p.note, footer { color: #555; font-size: 0.9em; } footer { margin-top: 2em; }
.scroll { overflow-x: auto; } table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 3px 12px; text-align: right; white-space: nowrap; border-bottom: 1px solid #e4e4e4; }
.label { text-align: left; } .good { color: #00704f; } .bad { color: #b84a00; font-weight: 600; }
.figures { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(380px, 100%), 1fr)); gap: 12px; }
"""


def render_report(result: ResultData) -> str:
    """Return the report of `result` as an HTML document, with Plotly's script embedded."""
    description = describe_result(result.summary)
    parts = [
        '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">',
        f"<title>{escape(description.title)}</title><style>{_STYLE}</style></head><body>",
        render_description(description),
        f"<script>{get_plotlyjs()}</script>",
    ]
    for section_index, (title, figures) in enumerate(make_sections(result).items()):
        rendered = [
            _render_figure(figure, f"figure-{section_index}-{figure_index}")
            for figure_index, figure in enumerate(figures)
        ]
        parts.append(f'<h2>{escape(title)}</h2><div class="figures">{"".join(rendered)}</div>')
    return "\n".join([*parts, f"<footer>vecsim {escape(str(result.summary['version']))}</footer></body></html>"])


def render_description(description: Description) -> str:
    """Return the answer, warnings, tables and notes of `description` as HTML."""
    answer, *details = description.answer
    return "\n".join(
        [
            f"<h1>{escape(description.title)}</h1>",
            f'<p class="answer">{escape(answer)}</p>',
            *(f'<p class="warning">{escape(warning)}</p>' for warning in description.warnings),
            *(f"<p>{escape(detail)}</p>" for detail in details),
            *map(_render_table, description.tables),
            *(f'<p class="note">{escape(note)}</p>' for note in description.notes),
        ]
    )


def _render_table(table: Table) -> str:
    def render_row(cells: list[str], tag: str) -> str:
        css_classes = [
            "good" if cell in POSITIVE_VERDICTS else "bad" if cell in NEGATIVE_VERDICTS else "" for cell in cells
        ]
        css_classes[: table.labels] = ["label"] * table.labels
        return "".join(
            f'<{tag} class="{css_class}">{escape(cell)}</{tag}>'
            for cell, css_class in zip(cells, css_classes, strict=True)
        )

    rows = "".join(
        f"<tr>{cells}</tr>" for cells in [render_row(table.columns, "th"), *(render_row(r, "td") for r in table.rows)]
    )
    return f'<h2>{escape(table.title)}</h2><div class="scroll"><table>{rows}</table></div>'


def _render_figure(figure: Figure, element_id: str) -> str:
    height = f"{figure.layout.height or 360}px"
    options = {"include_plotlyjs": False, "full_html": False, "validate": False, "default_height": height}
    return figure.to_html(config=CONFIG, div_id=element_id, **options)
