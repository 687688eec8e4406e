"""A worker's life: it loads its service, and then either runs tasks or is a template."""

from __future__ import annotations

import marshal
import os
import resource
import sys

from . import loading
from .line import Line, resident_bytes
from .protocol import FAILED, ORDER, READY
from .supervisor import supervise
from .tasks import SPARE_BYTES, Tasks, explain


def main() -> None:
    line = Line(os.dup(0), os.dup(1), int(sys.argv.pop()) if sys.argv[1:] else None)
    # The service keeps the usual descriptors, and whatever it prints goes to the daemon's log.
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    supervise(line.orders, line.tally)
    try:  # noqa: SIM105
        _live(line)
    except (ConnectionError, EOFError):
        pass
    os._exit(0)  # A service's threads must not keep it.


def _live(line: Line) -> None:
    head = line.reader.read(ORDER.size)
    if len(head) < ORDER.size:
        return
    plan = marshal.loads(line.reader.read(ORDER.unpack(head)[1]))
    line.reply(READY, [b"%d" % os.getpid()])
    template, not_forked, not_confined = None, "", ""
    try:
        if plan["hidden"]:
            from .confinement import confine

            not_confined = confine(plan["hidden"])
        if plan["memory_bytes"]:
            most = plan["memory_bytes"]
            resource.setrlimit(resource.RLIMIT_DATA, (most, most + SPARE_BYTES))
        if plan["module"]:
            # Now, so that it is shared with forked workers, and is in no task's time.
            from . import calls  # noqa: F401
        if plan["template"]:
            from .template import Template

            template = Template(plan["sources"])
        target = loading.load(plan)
        if template is not None:
            not_forked = template.why_not()
    except BaseException as error:
        line.reply(FAILED, [explain(error, plan).encode()])
        return
    line.memory_bytes = resident_bytes()
    line.reply(READY, [f"{not_forked}\0{not_confined}".encode(errors="replace")])
    if template is not None and not not_forked:
        line = template.serve(line)
        line.reply(READY, [b"%d" % os.getpid()])
    Tasks(line, target, plan).serve()
