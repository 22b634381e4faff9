"""The templates, which escape all text, and the wording that they share with the commands."""

import time

import jinja2
import msgspec

from makeway_protocol import describe, explain
from makeway_protocol.durations import format_duration
from makeway_protocol.quantities import format_quantity, format_resources
from makeway_protocol.text import WAITING_FOR, counted


def _percent(part: float, whole: float) -> str:
    """A length within a bar."""
    return f"{100 * min(max(part / whole, 0), 1) if whole else 0:.1f}%"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("makeway_daemon.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(
    WAITING_FOR=WAITING_FOR,
    RULES=explain.RULES,
    clock=time.time,
    counted=counted,
    devices_and_ports=describe.devices_and_ports,
    explain=explain.explain,
    job_note=explain.job_note,
    percent=_percent,
    quantity=format_quantity,
    settings=explain.settings,
    task_line=explain.task_line,
    use_of=describe.use_of,
)
_templates.filters.update(
    builtins=msgspec.to_builtins,
    duration=lambda seconds: format_duration(round(seconds)),
    local_time=lambda moment: describe.local_time(int(moment)),
    number="{:,}".format,
    resources=lambda amounts: format_resources(amounts).replace(",", ", "),
)

# Compiled now, so that no viewer's first page stalls the front.
for _name in _templates.list_templates():
    _templates.get_template(_name)


def render(template: str, /, **context: object) -> str:
    return _templates.get_template(f"{template}.html").render(context)
