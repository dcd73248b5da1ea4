"""Build self-contained HTML reports that need no scripts, fonts or network access."""

import base64
from collections.abc import Iterable, Sequence
from html import escape

# Defence in depth: user text that is not escaped still cannot run scripts or fetch resources.
_CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_BASE_CSS = """
body { font: 15px/1.45 system-ui, sans-serif; margin: 2em auto; max-width: 72em; padding: 0 1em;
  color: #1c2128; overflow-wrap: anywhere; print-color-adjust: exact; }
h1 { margin-bottom: .1em; }
h2 { font-size: 1.15em; margin: 1.6em 0 .4em; padding-top: .8em; border-top: 1px solid #d0d7de; }
p { margin: .3em 0; color: #4b5563; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; margin: .8em 0;
  font-variant-numeric: tabular-nums; }
td, th { padding: .2em .6em; text-align: right; white-space: nowrap; }
th { border-bottom: 1px solid #8c959f; }
:is(td, th):first-child { text-align: left; }
tr:nth-child(odd) td { background: #f4f6f8; }
.bad { color: #b42318; font-weight: 600; }
figure { margin: 0 0 1em; break-inside: avoid; }
img { display: block; max-width: 100%; }
"""


def render_page(
    title: str, style: str, summary_lines: Iterable[str], sections: Iterable[str]
) -> bytes:
    """Render a UTF-8 document. `title` and `summary_lines` are escaped; `sections` are HTML."""
    head = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(title)}</title>',
        f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">',
        f'<meta name="viewport" content="width=device-width"><style>{_BASE_CSS}{style}</style>',
        f"<h1>{escape(title)}</h1>{render_paragraph(summary_lines)}",
    ]
    return "\n".join([*head, *sections, "</html>"]).encode(errors="replace")


def render_paragraph(lines: Iterable[str]) -> str:
    """Render escaped lines of text as one paragraph."""
    return f"<p>{'<br>'.join(map(escape, lines))}</p>"


def render_table(rows: Iterable[Sequence[object]], failure_value: str | None = None) -> str:
    """Render a table whose first row is the header.

    A row whose last cell equals `failure_value` is highlighted.
    """
    lines = []
    for index, row in enumerate(rows):
        tag = "td" if index else "th"
        style = ' class="bad"' if failure_value and row[-1] == failure_value else ""
        cells = "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in row)
        lines.append(f"<tr{style}>{cells}</tr>")
    return f'<div class="scroll"><table>{"".join(lines)}</table></div>'


def render_jpeg_figure(jpeg: bytes, caption: str, label: str = "") -> str:
    """Render an embedded JPEG with a caption, preceded by `label` in bold."""
    return (
        f'<figure><img alt="{escape(caption)}" src="data:image/jpeg;base64,'
        f'{base64.b64encode(jpeg).decode()}"><figcaption><b>{escape(label)}</b> '
        f"{escape(caption)}</figcaption></figure>"
    )
