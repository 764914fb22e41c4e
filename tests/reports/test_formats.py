import json
import re
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from rewriter.files.patch import as_text, unified
from rewriter.reports import ci, diffs, html, json_format, plot, text
from rewriter.results import Finding, Place, Proof, Result, Skipped, Update, Verdict

MARKUP = "</td><script>alert(1)</script><img src=x onerror='a'>{{ 7*7 }}"
HISTORY = tuple(Update(name, step, 0.5 * step, 0.25 * step, 0.5) for name in ("Adam", "SGD") for step in (1, 2, 3))
REPAIRED = Finding(
    "out-of-place",
    "`h` is changed after it was saved",
    "my model.py",
    2,
    "fixable",
    related=(
        Place("saved", "my model.py", 1, code="h = x.relu()"),
        Place("changed", "my model.py", 2, code="h += x", callers=("train.py:8",)),
        Place("backward", "train.ipynb", 9, cell=3, code="loss.backward()"),
    ),
    evidence="unit",
    relation="same",
    repair="write `h = h + x`",
    patch=as_text(unified("my model.py", b"h = x.relu()  # \xe9\r\nh += x", b"h = x.relu()  # \xe9\r\nh = h + x")),
    proof=Proof("Block(4)", 20, 1, 3.21e-8, HISTORY),
    notes=("a caller reads the write",),
)
RESULT = Result((REPAIRED,), (Skipped("old.py", "Python 2 source"),))


class Page(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(page.decode())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_text_tells_the_fault_the_edit_and_the_proof():
    assert text.full(RESULT, text.Page()) == (
        "my model.py:2: out-of-place [verified, not written]\n"
        "  `h` is changed after it was saved.\n\n"
        "  saved here    my model.py:1         h = x.relu()\n"
        "  changed here  my model.py:2         h += x\n"
        "                  called from train.py:8\n"
        "  needed here   train.ipynb:cell 3:9  loss.backward()\n\n"
        "  Repair    Write `h = h + x`.\n\n"
        "       1    h = x.relu()  # \ufffd\n"
        "          - h += x\n"
        "       2  + h = h + x\n\n"
        "  Ran       Block(4), before and after the edit\n"
        "  Evidence  unit: your class or function, called with synthesized arguments\n"
        "  Relation  same: each step receives the same gradients\n"
        "  Compared  20 updates of 1 parameter; largest relative difference 3.2e-08\n"
        "  Note      A caller reads the write.\n\n"
        "old.py: skipped: Python 2 source\n\n"
    )


def test_escape_codes_in_a_file_do_not_reach_the_terminal():
    code = "x = 1  # \x1b[2J"
    finding = replace(REPAIRED, message=code, path=code, related=(Place("saved", code, 1, code=code),), notes=(code,))
    result = Result((finding,), (Skipped(code, code),), ran=(code,))
    for render in (text.full, text.concise):
        assert "\x1b[2J" not in render(result, text.Page(colour=True))


def test_a_notebook_patch_reads_as_code():
    old, new = (json.dumps({"source": ['s = "a"\n', line]}, indent=1).encode() for line in ("h += x", "h = h + x"))
    lines = diffs.readable(as_text(unified("a.ipynb", old, new)))
    assert [(line.kind, line.text) for line in lines[1:]] == [
        ("kept", 's = "a"'),
        ("removed", "h += x"),
        ("added", "h = h + x"),
    ]


def test_json_has_null_for_what_is_not_a_number():
    verdict = Verdict(False, "no", proof=Proof("a", 1, 1, float("inf"), (Update("SGD", 1, 1.0, float("nan"), 0.0),)))
    proof = json.loads(json_format.render(verdict), parse_constant=pytest.fail)["proof"]
    assert (proof["largest_difference"], proof["history"][0]["after"]) == (None, None)


def test_a_github_annotation_is_one_escaped_line():
    finding = replace(REPAIRED, path="a,b:c.py", message="100%\n::error::no", status="suspect")
    annotation, skipped = ci.github(Result((finding,), RESULT.skipped)).splitlines()
    assert annotation.startswith("::warning title=rewriter (out-of-place),file=a%2Cb%3Ac.py,line=2::")
    assert "100%25%0A::error::no" in annotation
    assert skipped == "::warning title=rewriter (skipped),file=old.py::Python 2 source"


def test_sarif_locates_findings_and_skipped_files():
    log = json.loads(ci.sarif(RESULT))
    (run,) = log["runs"]
    (result,) = run["results"]
    assert log["version"] == "2.1.0"
    assert run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == result["ruleId"] == "out-of-place"
    places = [item["physicalLocation"] for item in result["locations"] + result["relatedLocations"]]
    assert [(place["artifactLocation"]["uri"], place["region"]["startLine"]) for place in places] == [
        ("my%20model.py", 2),
        ("my%20model.py", 1),
        ("my%20model.py", 2),
        ("train.ipynb", 1),
    ]
    assert run["invocations"][0]["toolExecutionNotifications"][0]["message"]["text"] == "Python 2 source"


def test_html_keeps_users_text_as_text_and_loads_nothing():
    finding = replace(
        REPAIRED,
        **dict.fromkeys(("message", "path", "repair", "reason"), MARKUP),
        related=(Place("saved", MARKUP, 1, code=MARKUP, callers=(MARKUP,)),),
        patch=as_text(unified("a.py", b"x\n", MARKUP.encode())),
        proof=Proof(MARKUP, 1, 1, 0.0, (Update(MARKUP, 1, 1.0, 1.0, 0.0),)),
        notes=(MARKUP,),
    )
    result = Result((finding,), (Skipped(MARKUP, MARKUP),), ran=(MARKUP,))
    for outcome in (result, Verdict(False, MARKUP, proof=finding.proof, notes=(MARKUP,))):
        rendered = html.report(outcome, MARKUP)
        page = Page(rendered)
        assert MARKUP in page.text
        assert not {"script", "img", "link"} & {tag for tag, _ in page.tags}
        assert all(attributes.get("href", "#").startswith("#") for _, attributes in page.tags)
        assert not re.search(rb"url\(|@import", rendered)


def test_html_plots_each_optimizer_with_smaller_gradients_lower():
    tags = Page(html.report(RESULT, "report")).tags
    before, after = (
        [float(attributes["cy"]) for tag, attributes in tags if tag == "circle" and attributes["class"] == side]
        for side in ("before", "after")
    )
    assert [tag for tag, _ in tags].count("svg") == 2
    assert len(before) == len(HISTORY)
    assert all(plot.TOP <= high < low <= plot.BOTTOM for high, low in zip(before, after, strict=True))


@pytest.mark.parametrize("norms", [[0.0], [1e-30, 0.0], [1e30, float("nan"), float("inf")]])
def test_odd_gradient_norms_stay_inside_the_plot(norms):
    (chart,) = plot.plots([Update("SGD", step, norm, norm, 0.0) for step, norm in enumerate(norms)])
    assert chart.points
    assert all(plot.LEFT <= point.x <= plot.RIGHT and plot.TOP <= point.after <= plot.BOTTOM for point in chart.points)
