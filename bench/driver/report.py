# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""The results as two Markdown tables, and as a chart."""
import statistics
from xml.sax.saxutils import escape

from .model import MORE_IS_BETTER, UNITS, Contender, Row, Target

WORK_OF = {"connect_us": "Time to connect and call, for each connection",
           "client_kib": "Client memory for each connection", "server_kib": "Server memory for each connection",
           "idle_cpu_percent": "CPU while idle, both ends together"}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def spread(samples: list[float]) -> str:
    return f"{number(min(samples))} to {number(max(samples))}"


def median_of(contender: Contender, figure: str) -> str:
    return f"{number(statistics.median(contender.best(figure)))} {UNITS[figure]}".replace(" /", "/")


def table(heads: list[str], lines: list[list[str]]) -> str:
    """A first cell that repeats the one above is left out."""
    firsts = [line[0] for line in lines]
    lines = [[line[0] if above != line[0] else "", *line[1:]] for above, line in zip(["", *firsts], lines)]
    widths = [max(map(len, column)) for column in zip(heads, *lines)]
    return "\n".join("| " + " | ".join(cell.ljust(width) for cell, width in zip(line, widths)) + " |"
                     for line in [heads, ["-" * width for width in widths], *lines])


def work_of(row: Row, figure: str) -> str:
    return row.title if figure == row.figure else WORK_OF[figure] + (" (shm)" if row.title.startswith("shm") else "")


def figure_line(row: Row, contender: Contender, figure: str) -> list[str]:
    way = contender.best_way(figure)
    return [work_of(row, figure), contender.name + (f" ({way})" if way else ""), median_of(contender, figure),
            spread(contender.best(figure))]


def target_line(row: Row, target: Target) -> list[str]:
    what = f"{target.ours.name} / {target.theirs.name}" if target.theirs else f"none: {UNITS[target.figure]}"
    return [work_of(row, target.figure), what,
            number(statistics.median(target.ratios())), spread(target.ratios()),
            f"at {'least' if target.figure in MORE_IS_BETTER else 'most'} {target.bound:g}",
            "met" if target.is_met() else "MISSED"]


def tables(rows: list[Row]) -> str:
    figures = []
    for row in rows:
        figures += [figure_line(row, contender, row.figure) for contender in row.contenders()]
        figures += [figure_line(row, contender, figure) for figure in row.more_figures for contender in row.ours
                    if any(contender.best(figure))]
    targets = [target_line(row, target) for row in rows for target in row.targets]
    return (table(["Work", "Who", "Median", "Range"], figures) + "\n\n" +
            table(["Work", "Ratio", "Median", "Range", "Target", ""], targets))


WIDTH, BARS_LEFT, BARS_WIDTH, PITCH = 720, 160, 450, 21


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(words)}</text>'


def panel(row: Row, top: int) -> list[str]:
    better = "longer" if row.figure in MORE_IS_BETTER else "shorter"
    shapes = [text(12, top, row.title, 'font-weight="bold"'),
              text(WIDTH - 12, top, f"{better} is better", 'text-anchor="end" fill="#666"')]
    scale = BARS_WIDTH / (max(max(contender.best(row.figure)) for contender in row.contenders()) or 1)
    for index, contender in enumerate(row.contenders(), 1):
        y, samples = top + index * PITCH, contender.best(row.figure)
        colour = "#3b82d0" if index <= len(row.ours) else "#c2c7cd"
        least, most = BARS_LEFT + min(samples) * scale, BARS_LEFT + max(samples) * scale
        shapes += [text(BARS_LEFT - 8, y, contender.name, 'text-anchor="end"'),
                   f'<rect x="{BARS_LEFT}" y="{y - 12}" width="{statistics.median(samples) * scale:.0f}" height="15" '
                   f'fill="{colour}"/>',
                   f'<path d="M{least:.0f} {y - 4.5}H{most:.0f}" stroke="#222"/>',
                   text(most + 6, y, median_of(contender, row.figure))]
    return shapes


def chart(rows: list[Row]) -> str:
    shapes, top = [], 24
    for row in rows:
        shapes += panel(row, top)
        top += (len(row.contenders()) + 1) * PITCH + 14
    shapes.append(text(12, top, "Bars are medians, from zero; blue is rdmaport. Lines span the rounds.", 'fill="#666"'))
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top + 14}" '
                      'font-family="sans-serif" font-size="13" fill="#222">',
                      '<rect width="100%" height="100%" fill="#fff"/>', *shapes, "</svg>\n"])
