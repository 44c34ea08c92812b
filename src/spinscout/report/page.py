"""Rendering of self-contained HTML reports, with users' text escaped.

A template extends base.html and fills its `body` block. `{{ image|embedded }}` is the data URI for the bytes of a PNG,
JPEG or SVG, `{{ value|number }}` applies `format_number`, and `{{ text|printable }}` removes control characters.
"""

import base64
import io
import math
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from spinscout import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MIME_SUBTYPES = {b"\x89P": "png", b"\xff\xd8": "jpeg"}  # by the first two bytes
_PNG_DPI = 100
_PNG_COMPRESSION_LEVEL = 3  # higher levels are much slower and save little


def _encode_data_uri(content: bytes) -> str:
    subtype = _MIME_SUBTYPES.get(content[:2], "svg+xml")
    return f"data:image/{subtype};base64,{base64.b64encode(content).decode()}"


def format_number(value: float | None, digits: int = 3) -> str:
    """Round to significant `digits`, keeping all integer digits; a dash for None or a non-finite value."""
    if value is None or not math.isfinite(value):
        return "\N{EN DASH}"
    return f"{value:.0f}" if abs(value) >= 10**digits - 0.5 else f"{value:.{digits}g}"


def _replace_unprintable(text: str) -> str:
    """Replace control characters, which are invalid in XML, with spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("spinscout.report"), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)
_ENVIRONMENT.filters |= {"embedded": _encode_data_uri, "number": format_number, "printable": _replace_unprintable}


def write_page(path: Path, template: str, title: str, **values: Any) -> None:
    """Render `template`, a file name in templates/, to `path`, with `values` as its variables."""
    with path.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(_ENVIRONMENT.get_template(template).generate(title=title, version=__version__, **values))


def escape_figure_text(text: str) -> str:
    """Escape a user's text for matplotlib, which parses $...$ as a formula."""
    return _replace_unprintable(text).replace("$", r"\$")


def _render_figure(figure: "Figure", **options: Any) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, **options)
    return buffer.getvalue()


def render_png(figure: "Figure") -> bytes:
    """Render `figure` as PNG."""
    return _render_figure(figure, format="png", dpi=_PNG_DPI, pil_kwargs={"compress_level": _PNG_COMPRESSION_LEVEL})


def render_svg(figure: "Figure") -> bytes:
    """Render `figure` as SVG, reproducibly and with editable text."""
    from matplotlib import rc_context

    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "spinscout"}):
        return _render_figure(figure, format="svg", metadata={"Date": None})
