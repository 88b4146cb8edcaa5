"""Writes small MSCCL files from a short notation."""

import io
import re

from distcheck.reference.msccl import proving, reading

_STEP = re.compile(
    r"(?P<type>\w+)(?: (?P<src>[ios]\d+))?(?: ?>(?P<dst>[ios]\d+))?(?: x(?P<cnt>\d+))?"
    r"(?: after (?P<depid>\d+)\.(?P<deps>\d+))?(?P<signals> !)?"
)


def xml(*gpus, coll="allreduce", chunks=1, inplace=1, outofplace=0, proto="LL", most=0):
    """A gpu is a list of thread blocks, each as `send recv chan: step; step`.

    A step is like `rrc i0>o0 x2 after 1.0 !`: its type, source, destination, count, the thread
    block and step that it waits for, and whether it signals. Each gets a line of its own.
    """
    lines = [
        f'<algo name="t" proto="{proto}" nchannels="2" nchunksperloop="{chunks}" '
        f'ngpus="{len(gpus)}" coll="{coll}" inplace="{inplace}" outofplace="{outofplace}" '
        f'minBytes="0" maxBytes="{most}">'
    ]
    for rank, blocks in enumerate(gpus):
        lines.append(f'<gpu id="{rank}" i_chunks="{chunks}" o_chunks="{chunks}" s_chunks="16">')
        for number, block in enumerate(blocks):
            head, _, steps = block.partition(": ")
            lines.append('<tb id="{}" send="{}" recv="{}" chan="{}">'.format(number, *head.split()))
            lines += [_step(*numbered) for numbered in enumerate(steps.split("; "))]
            lines.append("</tb>")
        lines.append("</gpu>")
    return "\n".join([*lines, "</algo>\n"])


def _step(number, text):
    given = {key: value for key, value in _STEP.fullmatch(text).groupdict().items() if value}
    step = {"src": "i-1", "dst": "o-1", "cnt": 1, "depid": -1, "deps": -1} | given
    return (
        '<step s="{0}" type="{type}" srcbuf="{src[0]}" srcoff="{1}" dstbuf="{dst[0]}" dstoff="{2}" '
        'cnt="{cnt}" depid="{depid}" deps="{deps}" hasdep="{3}"/>'
    ).format(number, step["src"][1:], step["dst"][1:], int("signals" in step), **step)


def read(text):
    return reading.read(io.BytesIO(text.encode()))


def faults(text):
    """By cause, each as one line."""
    return {
        cause: " | ".join([f.text, *(f"{step} {part}" for step, part in f.steps), f.example])
        for cause, f in proving.prove(read(text)).faults.items()
    }


def pair(*blocks, **settings):
    """Two ranks that do the same. `P` stands for the other."""
    return xml(*([block.replace("P", peer) for block in blocks] for peer in "10"), **settings)


SWAP = ("P P 0: s i0; r >s0 !", "-1 -1 0: re s0>i0 after 0.1")
"""A right all-reduce, for `pair`."""

OWN_FIRST = xml(
    *(
        [
            *(f"{peer} {peer} 0: s i0; r >s{i} !" for i, peer in enumerate(peers)),
            "-1 -1 0: nop after 0.1; re s0>i0 after 1.1; re s1>i0",
        ]
        for peers in [(1, 2), (0, 2), (0, 1)]
    )
)
"""Each of three ranks adds the others' chunks to its own."""
