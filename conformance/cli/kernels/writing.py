"""`distcheck kernels ALGORITHM --xml FILE`."""

from __future__ import annotations

from argparse import Namespace

from distcheck.adapters.errors import CannotRun
from distcheck.conformance.kernels.subjects import is_msccl
from distcheck.conformance.outputs import files
from distcheck.reference.collectives import ALGORITHMS, schedule_for
from distcheck.reference.msccl import writing
from distcheck.reference.msccl.program import COLLECTIVES

_MOST_WRITTEN_RANKS = 32


def write(arguments: Namespace) -> None:
    collective, counts = arguments.collective or "all_reduce", arguments.ranks
    if len(arguments.kernels) != 1 or (name := arguments.kernels[0]) not in ALGORITHMS:
        raise CannotRun(f"--xml writes one of the algorithms {', '.join(ALGORITHMS)}")
    if len(counts) != 1 or counts[0] > _MOST_WRITTEN_RANKS:
        raise CannotRun(f"--xml needs --ranks with one count, of at most {_MOST_WRITTEN_RANKS}")
    if collective not in COLLECTIVES.values():
        raise CannotRun(f"--xml writes {', '.join(COLLECTIVES.values())}, and not {collective}")
    if not is_msccl(str(arguments.xml)):
        raise CannotRun("--xml needs a file whose name ends in .xml, which it then proves")
    others = [
        arguments.html,
        arguments.json,
        arguments.junit,
        arguments.markdown,
        arguments.write_expect,
    ]
    files.require_writable(list(filter(None, [arguments.xml, *others])), [])
    schedule = schedule_for(name, counts[0], collective)
    files.write(arguments.xml, writing.to_xml(schedule, collective, name))
