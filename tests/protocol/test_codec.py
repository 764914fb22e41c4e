"""What one side writes the other reads whole, and anything else is refused."""

import json
from array import array
from dataclasses import fields

import pytest

from rewriter.protocol.codec import ProtocolError, decode, dumps, loads
from rewriter.protocol.hazard import Crossing, Frame, Hazard, Holder, StaleGraph
from rewriter.protocol.report import Failure, Observations, Read, RunReport, Step, Stream, joined

STACK = (Frame("train.py", 3, 4, None, 9, "<module>"),)
STEP = Step({"0": array("d", [1.5, float("inf")])}, "SGD", {}, ("clip(1)",), False, True)
REPORT = RunReport(
    (Observations(True, (0.5,), reads={("train.py", 7): [Read(array("d"), {"0": 2}, False)]}, printed="\udc80"),),
    failure=Failure("autograd", "no", STACK),
    files=frozenset({"train.py"}),
    streams={"0": Stream("optimizer", "opt", {"0": "weight"}, {"0": "float32[2]"}, [STEP])},
    hazards=(Hazard("stepped", STACK, graph=StaleGraph(crossings=(Crossing(STACK, STACK, (Holder(STACK, "y"),)),))),),
    retained=frozenset(STACK),
)


def test_a_report_arrives_as_it_was_sent():
    assert loads(RunReport, dumps(REPORT)) == REPORT


@pytest.mark.parametrize("name", [field.name for field in fields(RunReport)])
def test_a_missing_key_never_reads_as_nothing_seen(name):
    data = json.loads(dumps(REPORT))
    del data[name]
    with pytest.raises(ProtocolError, match=name):
        decode(RunReport, data)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"stepped"', '"leapt"'),
        ('"is_stale": true', '"is_stale": 1'),
        ('"files": ["train.py"]', '"files": "train.py"'),
        ('"work": 0', '"work": 0, "play": 1'),
        ('9, "<module>"', "9"),
        ('"notes": []', '"notes": ['),
    ],
)
def test_a_value_of_another_shape_is_refused(old, new):
    assert old in dumps(REPORT)
    with pytest.raises(ProtocolError):
        loads(RunReport, dumps(REPORT).replace(old, new))


def test_a_job_reports_what_any_of_its_processes_saw():
    job = joined([RunReport(), REPORT])
    assert job.processes == (Observations(), *REPORT.processes)
    assert (job.failure, job.hazards, job.retained, job.stopped) == (REPORT.failure, REPORT.hazards, {*STACK}, True)
    names = [stream.name for stream in joined([REPORT, REPORT]).streams.values()]
    assert names == ["opt in process 0", "opt in process 1"]
    assert joined([REPORT, REPORT]).hazards == REPORT.hazards
