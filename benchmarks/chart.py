"""A bar chart in SVG. It has a background of its own, so it reads on a light page and on a dark one."""

_SCHEDULERS = {"makeway": ("makeway", "#2563eb"), "nomad": ("Nomad", "#94a3b8")}
_WIDTH, _MARGIN, _LEFT, _LONGEST, _LINE = 640, 16, 88, 470, 24


def chart(panels, show):
    """`panels` maps a title to a rate by scheduler. Each panel has a linear scale of its own."""
    parts, y = [], 0
    for title, rates in panels.items():
        y += _LINE + 8
        parts.append(f'<text x="{_MARGIN}" y="{y}" font-weight="bold">{title}</text>')
        for scheduler, rate in rates.items():
            y += _LINE
            name, colour = _SCHEDULERS[scheduler]
            length = max(round(_LONGEST * rate / max(rates.values())), 1)
            parts += [
                f'<text x="{_MARGIN}" y="{y}">{name}</text>',
                f'<rect x="{_LEFT}" y="{y - 14}" width="{length}" height="18" fill="{colour}"/>',
                f'<text x="{_LEFT + length + 6}" y="{y}">{show(rate)}</text>',
            ]
    size = f'width="{_WIDTH}" height="{y + _MARGIN + 4}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14" fill="#0f172a">'
    return "\n".join([opening, f'<rect {size} rx="6" fill="#f8fafc"/>', *parts, "</svg>\n"])
