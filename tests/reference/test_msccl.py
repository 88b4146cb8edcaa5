"""MSCCL files: what is proven, what is refused, and why."""

import io
import itertools
import random
import re

import pytest
from msccl_files import OWN_FIRST, SWAP, faults, pair, read, xml

from distcheck.reference.collectives import ALGORITHMS, schedule_for
from distcheck.reference.msccl import executors, loading, proving, races, reading, writing
from distcheck.reference.msccl.pieces import Pieces
from distcheck.reference.msccl.program import COLLECTIVES, Place

OUT = {"inplace": 0, "outofplace": 1}
BOTH = {"inplace": 1, "outofplace": 1}
MANY_SENDS = "P P 0: " + "; ".join([*["s i0"] * 3, *["r >s0"] * 3, "re s0>i0"])
WIDE = "P P 0: s i0 x4; r >s0 x4; re s0>i0 x4"

RIGHT = {
    "swap": pair(*SWAP),
    "out of place": pair("P P 0: s i0; rrc i0>o0", **BOTH),
    "chain": xml(["1 1 0: s i0; r >i0"], ["0 0 0: rrcs i0>i0"]),
    "ring": xml(["1 2 0: s i0; rcs >i0"], ["2 0 0: rrs i0; r >i0"], ["0 1 0: rrcs i0>i0"]),
    "gather in place": xml(
        ["1 1 0: s o0; r >o1"], ["0 0 0: s i0; r >o0"], coll="allgather", chunks=2
    ),
    "gather, with a copy onto itself": xml(
        ["1 1 0: s i0; r >o1", "-1 -1 0: cpy i0>o0"],
        ["0 0 0: s i0; r >o0", "-1 -1 0: cpy i0>o1"],
        coll="allgather",
        chunks=2,
        **BOTH,
    ),
    "scatter in place": xml(
        ["1 1 0: s i1; rrc i0>i0"], ["0 0 0: s i0; rrc o0>o0"], coll="reducescatter", chunks=2
    ),
    "a later signal meets a dependency": pair(
        "P P 0: s i0; r >s0; cpy s0>s1 !", "-1 -1 0: re s1>i0 after 0.1"
    ),
    "an idle peer that both ends name": pair(*SWAP, "P P 1: nop"),
    "eight messages fit in LL": pair(MANY_SENDS),
    "a small call is one message": pair(WIDE, chunks=4, proto="Simple", most=1 << 20),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_file_is_proven(name):
    assert faults(RIGHT[name]) == {}


@pytest.mark.parametrize(
    ("text", "cause", "explanation"),
    [
        (
            pair(SWAP[0], "-1 -1 0: re s0>i0"),
            "race",
            r"rank \d, thread block 0, step \d \(line \d+\) .* thread block 1, step 0 \(line \d+\)",
        ),
        (pair("P -1 0: s i0", "-1 P 0: rrc i0>i0"), "race", r"race for input\[0\]"),
        (pair("P -1 0: s i0", "-1 P 0: rrc i0>o0", **BOTH), "race", "^Only in place"),
        (pair(WIDE + "; cpy s0>s1 x2", chunks=4, most=64), "race", "overwrites what it is reading"),
        (pair("P P 0: r >s0; s i0; re s0>i0"), "deadlock", "message from rank 1 .* from rank 0"),
        (
            pair("P P 0: s i0; r >s0", SWAP[1]),
            "deadlock",
            "step 1 of thread block 0, which gives no",
        ),
        (pair("P P 0: nop; s i0; r >s0 !", "-1 -1 0: re s0>i0 after 0.2"), "deadlock", "no such"),
        (pair(MANY_SENDS, proto="Simple"), "deadlock", "has not taken its last 2 messages"),
        (pair(WIDE, chunks=4, proto="Simple"), "deadlock", "In a call that is large"),
        (pair("P P 0: s i0; r >s0; re s1>i0"), "unwritten", r"scratch\[1\], which no step writes"),
        (pair("P P 0: s s0; r >s0; re s0>i0"), "unwritten", "before any step writes it"),
        (pair("P P 0: s i0; r >s0"), "result", r"wrong output\[0\]: no step writes it"),
        (pair("P P 0: s i0; r >i0"), "result", "contribution of rank 0 is missing"),
        (pair("P P 0: s i0; r >s0; re s0>i0; re s0>i0"), "result", "rank 1 is doubled.* step 3"),
        (
            pair("P P 0: s i1; s i1; rrc i0>i0; rrc i1>i1", chunks=2),
            "result",
            r"different chunks .* rank 1, thread block 0, step 0 .* from input\[1\]",
        ),
        (pair("P P 0: s i0; rrc i0>i0; cpy i0>o0", **OUT), "result", "the input must stay"),
        (
            pair("P P 0: s i1; r >o1; cpy i0>o0", coll="alltoall", chunks=2, **OUT),
            "result",
            r"made of input\[1\], and input\[0\] is due",
        ),
        (pair("P P 0: s i0; rrc i0>i1"), "bounds", r"input buffer has 1 chunks.* uses input\[1\]"),
        (
            xml(["1 1 0: s i0; rrc i0>i0"], ["0 0 1: s i0; rrc i0>i0"]),
            "channel",
            "1 steps send and 0",
        ),
        (pair("P P 0: s i0; r >s0", "P -1 0: s i0"), "channel", "Two thread blocks share"),
        (pair("P P 0: s i0 x2; r >s0; r >s1", chunks=2), "channel", "not of the size"),
        (pair("P P 2: s i0; rrc i0>i0"), "channel", "nchannels is 2"),
        (pair("-1 P 0: s i0; rrc i0>i0"), "channel", "must be another rank"),
        (pair(SWAP[0], "-1 -1 0: nop after 0.1; re s0>i0"), "dependency", "executors refuse"),
        (pair("P P 0: s i0; rrc i0>i0; cpy s0>s16 x0"), "bounds", "outside s_chunks"),
        (pair(SWAP[0], "-1 -1 -1: re s0>i0 after 0.1"), "channel", "negative channel"),
        (pair(*SWAP, "P -1 1: nop"), "channel", r"Only thread block 2 of rank 0 .* for ever"),
        (pair(*SWAP, "P -1 0: nop"), "channel", "Two thread blocks share"),
        (pair(*SWAP, "7 -1 0: nop"), "channel", "must be another rank"),
        (pair(*SWAP, "-1 -1 0: s i0 x0"), "channel", "must be another rank"),
        (
            pair(*SWAP, "-1 -1 0: re s1>s2 x0; re s1>s2 x0 !", "-1 -1 0: cpy s1>s2 x0 after 2.1"),
            "deadlock",
            "no such signal",
        ),
        (OWN_FIRST, "order", r"inputs 1e\+08 -1e\+08 1, then rank 0 gets 1 and rank 2 gets 0"),
    ],
)
def test_a_fault_has_its_cause_and_no_other(text, cause, explanation):
    found = faults(text)
    assert list(found) == [cause]
    assert re.search(explanation, found[cause])


def test_a_chunk_that_is_written_to_the_wrong_place_is_traced_to_its_step():
    found = faults(pair("P P 0: s i0; rrc i0>s3", **OUT))["result"]
    assert re.search(r"no step writes it.* step 1 \(line 5\) .* to scratch\[3\]", found)


def test_a_nop_inside_a_row_of_reductions_makes_none_of_them_wait():
    blocks = ["P P 0: s i0; r >s0 !", "-1 -1 0: cpy i0>s2 !"]
    row = "-1 -1 0: re s0>s3 after 0.1; nop after 1.0; re s2>s3"
    assert "scratch[2]" in faults(pair(*blocks, row))["race"]
    assert "race" not in faults(
        pair(*blocks, row.replace("nop after 1.0; re s2>s3", "re s2>s3 after 1.0"))
    )


def written(algorithm, collective, ranks):
    return writing.to_xml(schedule_for(algorithm, ranks, collective), collective, algorithm)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_what_is_written_is_proven_in_place_and_out_of_place(algorithm):
    for collective, ranks in itertools.product(COLLECTIVES.values(), [1, 2, 5, 8]):
        program = read(written(algorithm, collective, ranks))
        assert (program.in_place, program.out_of_place) == (True, True)
        assert proving.prove(program).faults == {}


def outcomes(program, tries=60):
    """Of random interleavings, on numbers and out of place. It shares no code with the proof."""
    return {outcome(program, seed) for seed in range(tries)}


def outcome(program, seed):
    choose = random.Random(seed)
    priority = {block: choose.random() ** 4 for block in program.blocks}
    memory = {(r, "i", i): 9**r + 9**6 * i for r in range(program.ranks) for i in range(9)}
    done, wires = dict.fromkeys(program.blocks, 0), {}

    def can_go_on(block):
        if done[block] == len(block.steps):
            return False
        step, blocks = block.steps[done[block]], program.gpus[block.rank].blocks
        waits = step.waits_for and done[blocks[step.waits_for[0]]] <= step.waits_for[1]
        return not waits and (step.type != "r" or wires.get((block.recv, block.rank)))

    while ready := list(filter(can_go_on, program.blocks)):
        (block,) = choose.choices(ready, [priority[block] for block in ready])
        step, done[block] = block.steps[done[block]], done[block] + 1
        source, target = (block.rank, *step.source), (block.rank, *step.target)
        if step.type == "s":
            wires.setdefault((block.rank, block.send), []).append(memory.get(source, 0))
        elif step.type == "r":
            memory[target] = wires[block.recv, block.rank].pop(0)
        else:
            memory[target] = memory.get(source, 0) + memory.get(target, 0) * (step.type == "re")
    return frozenset(item for item in memory.items() if item[0][1] == "o")


@pytest.mark.parametrize("algorithm", ["ring", "recursive_doubling"])
@pytest.mark.parametrize("bits", [3, 8192])
def test_a_dropped_dependency_races_just_if_interleavings_then_disagree(
    algorithm, bits, monkeypatch
):
    monkeypatch.setattr(races, "_BITS", bits)
    text = written(algorithm, "all_reduce", 3).replace('inplace="1"', 'inplace="0"')
    assert len(outcomes(read(text))) == 1
    verdicts = set()
    for match in re.finditer(r'depid="\d+"', text):
        damaged = text[: match.start()] + 'depid="-1"' + text[match.end() :]
        disagree = len(outcomes(read(damaged))) > 1
        assert list(found := faults(damaged)) == ["race"] * disagree
        assert "offset" not in found.get("race", "")
        verdicts.add(disagree)
    assert True in verdicts


def test_no_offset_that_is_used_can_be_changed_unnoticed():
    text = written("bruck", "all_to_all", 3)
    for step in (step for block in read(text).blocks for step in block.steps):
        for name in ["srcoff"] * step.kind.reads + ["dstoff"] * step.kind.writes:
            lines = text.splitlines()
            offset = int(re.search(rf'{name}="(\d+)"', lines[step.line - 1])[1])
            lines[step.line - 1] = lines[step.line - 1].replace(
                f'{name}="{offset}"', f'{name}="{offset + 1}"'
            )
            found = faults("\n".join(lines))
            is_blamed = found.keys() & {"bounds", "unwritten", "result"}
            assert is_blamed or "is an offset wrong?" in found["race"], step


def test_chunks_are_followed_apart_only_where_some_step_tells_them_apart():
    whole = "0 0 0: s i0 x900; rrc i0>i0 x900"
    cut = "1 1 0: s i0 x900; rrc i0>i0 x900; cpy i500>s0 x2"
    program = read(xml([cut], [whole], chunks=900, most=64))
    verdict = proving.prove(program)
    assert verdict.faults == {}
    pieces = Pieces(program, verdict.order, in_place=True)
    assert pieces.within(1, Place("o", 0), 900) == [0, 500, 502]
    found = faults(xml([cut + "; cpy s0>i501"], [whole], chunks=900, most=64))
    assert "wrong output[501]: it is made of input[500]" in found["result"]


def test_an_order_fault_shows_both_orders():
    found = faults(OWN_FIRST)["order"]
    assert re.search(r"\(rank 0 \+ rank 1\) \+ rank 2 .* \(rank 0 \+ rank 2\) \+ rank 1", found)


GOOD = pair(*SWAP)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not well-formed XML"),
        (GOOD[:-20], "not well-formed XML: .* line 18"),
        ('<!DOCTYPE a [<!ENTITY b "c">]>' + GOOD, "line 1: a schedule cannot have a DOCTYPE"),
        ('<?xml version="1.0" encoding="none"?>' + GOOD, "unknown encoding"),
        ("<html/>", "<html> is out of place"),
        (GOOD.replace("/>", "><step/></step>"), "line 4: <step> is out of place"),
        (GOOD.replace(' cnt="1"', ""), "line 4: the attribute cnt is missing"),
        (GOOD.replace('cnt="1"', 'cnt="1.0"'), "cnt must be a whole number"),
        (GOOD.replace('"re"', '"add"'), "line 8: type must be one of"),
        (GOOD.replace("allreduce", "broadcast"), "coll must be one of"),
        (GOOD.replace('ngpus="2"', 'ngpus="3"'), "there is no gpu 2"),
        (GOOD.replace('ngpus="2"', 'ngpus="9999"'), "ngpus must be a whole number from 1 to 256"),
        (GOOD.replace('tb id="1"', 'tb id="0"'), "this thread block twice"),
        (GOOD.replace('inplace="1"', 'inplace="0"'), "no call would use it"),
        (pair("P P 0: " + "; ".join(["s i0 x30000"] * 99)), "more than the limit of 2,000,000"),
        (" " * (reading.MOST_BYTES + 1), "larger than the limit of 32 MiB"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_no_schedule_or_past_a_limit_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_is_wrong_and_hides_no_other_fault(encoding):
    found = proving.prove(reading.read(io.BytesIO(OWN_FIRST.encode(encoding)))).faults
    assert list(found) == ["format", "order"]
    assert "byte order mark" in found["format"].text
    assert found["order"].steps[0][0].line == 13


@pytest.mark.parametrize(
    ("old", "new", "explanation"),
    [
        ("<tb", "\t<tb", r"stops in line 3, at '\\t<tb"),
        ("<algo", '<?xml version="1.0"?>\n<algo', "stops in line 1"),
        ("</algo>", "</algo>\t", "stops in line 20"),
        ("</tb>", "</tb >", "stops in line 6"),
        ("</tb>", "text</tb>", "stops in line 6"),
        ("</tb>", "<!--a=b--></tb>", "stops in line 6"),
        (' cnt="1"', '\n cnt="1"', "stops in line 4"),
        ('cnt="1"', "cnt='1'", "stops in line 4"),
        ('name="t"', f'name="{"t" * 256}"', "stops in line 1"),
        ('cnt="1"', 'cnt ="1"', "line 4: they read cnt as ''"),
        ('cnt="1"', 'cnt="&#49;"', "line 4: they read cnt as '&#49;'"),
        (" cnt=", " " * 8 + "cnt=", "line 4: they miss hasdep"),
        ('minBytes="0" maxBytes="0"', 'minBytes="9" maxBytes="8"', "for no call"),
    ],
)
def test_xml_that_the_executors_do_not_read_is_wrong(old, new, explanation):
    found = faults(GOOD.replace(old, new))
    assert list(found) == ["format"]
    assert re.search(explanation, found["format"])


def test_a_file_for_the_older_executor_is_proven_and_told_what_the_others_need():
    text = RIGHT["scatter in place"].replace("reducescatter", "reduce_scatter")
    text = text.replace(' outofplace="0"', "")
    assert not faults(text)
    assert 'has outofplace="0" coll="reducescatter"' in read(text).remarks[0]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("\n", ""),
        ("<gpu", '<!-- é\ta="b" <gpu> --><gpu'),
        ("/>", " />"),
        ("/>", "></step>"),
        (" cnt=", " " * 7 + "cnt="),
        ('cnt="1"', 'cnt=" +0x1"'),
    ],
)
def test_xml_that_the_executors_read_is_proven(old, new):
    assert faults(GOOD.replace(old, new)) == {}


def test_a_leading_zero_makes_a_number_octal():
    text = pair("P P 0: s i0; r >s8; re s010>i0")
    assert faults(text) == {}
    assert 'srcoff="010" in line 6 as 8' in read(text).remarks[0]
    assert "scratch[8]" in faults(text.replace('dstoff="8"', 'dstoff="10"'))["unwritten"]


@pytest.mark.parametrize(
    ("text", "remark"),
    [
        (GOOD, ""),
        (RIGHT["ring"], "RCCL refuses to run its rcs, rrcs, rrs steps .*"),
        (GOOD.replace('nchannels="2"', 'nchannels="32"'), ""),
        (GOOD.replace('nchannels="2"', 'nchannels="33"'), ".* 33 channels, but Azure's [^,]* 32."),
        (GOOD.replace(' s="1"', ' s="64"'), ".* 65 steps in a thread block, but RCCL .* Azure.*"),
        (pair(*SWAP, *["-1 -1 0: nop"] * 63), ".* 65 thread blocks .* RCCL is built for 64."),
        (pair(*SWAP, *["-1 -1 0: nop" + "; nop" * 63] * 62), ""),
        (pair(SWAP[0] + "; nop" * 62, *["-1 -1 0: nop" + "; nop" * 63] * 63), ".* 4163 XML .*"),
    ],
    ids=lambda text: text[:20],
)
def test_a_remark_names_the_executor_that_cannot_run_a_file(text, remark):
    program = read(text)
    assert re.fullmatch(remark, " ".join(executors.remarks(program, loading.load(program)[0])))
