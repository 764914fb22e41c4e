"""The server, through a client of the protocol."""

import asyncio
from pathlib import Path

from lsprotocol import types

from benchmarks.editor import editing

BROKEN = (Path(__file__).parents[1] / "cli/samples/train.py").read_text()
WORKING = BROKEN.replace("        h += x\n", "")


async def actions(editor, uri, found):
    where = types.CodeActionParams(types.TextDocumentIdentifier(uri), found.range, types.CodeActionContext([found]))
    return await editor.text_document_code_action_async(where)


def run(editor, action):
    params = types.ExecuteCommandParams(action.command, action.arguments)
    return asyncio.ensure_future(editor.workspace_execute_command_async(params))


def test_from_an_unsaved_edit_to_a_verified_repair(project):
    root = project({"train.py": WORKING})
    typed = BROKEN.replace("h += x", "h += x * len('🙂')").replace("\n", "\r\n").rstrip()

    async def session():
        async with editing(root) as editor:
            uri = editor.open(root / "train.py")
            assert await editor.findings(uri) == []
            editor.type(uri, typed)
            (found,) = await editor.findings(uri)
            assert (found.code, str(found.range)) == ("out-of-place", "11:8-11:26")  # the emoji counts twice
            related = {each.message: each.location.range.start.line for each in found.related_information}
            assert related == {"saved here": 10, "changed here": 11, "needed here": 19}
            hover = await editor.text_document_hover_async(
                types.HoverParams(types.TextDocumentIdentifier(uri), found.range.start)
            )
            assert hover.contents.value.startswith("# out-of-place")
            repair, _ = await actions(editor, uri, found)
            assert (repair.title, editor.progress.empty()) == ("Repair and verify", True)
            assert await run(editor, repair)
            assert editor.documents[uri].source == typed.replace("h += x", "h = h + x")
            assert await editor.findings(uri) == []
            assert editor.messages[-1].startswith("rewriter: Verified.")
            assert editor.progress.qsize() > 2

    asyncio.run(session())
    assert (root / "train.py").read_text() == WORKING


def test_a_repair_is_cancelled_or_overtaken_and_a_finding_is_silenced(project):
    root = project({"train.py": BROKEN + "while True:\n    pass\n"})

    async def session():
        async with editing(root) as editor:
            uri = editor.open(root / "train.py")
            (found,) = await editor.findings(uri)
            repair, silence = await actions(editor, uri, found)
            running = run(editor, repair)
            token = (await editor.progress.get()).token
            await editor.progress.get()
            editor.window_work_done_progress_cancel(types.WorkDoneProgressCancelParams(token))
            assert await running is None
            assert editor.messages == []

            editor.type(uri, BROKEN)
            running = run(editor, repair)
            while (await editor.progress.get()).token == token:
                pass
            editor.type(uri, BROKEN + "print(model)\n")
            assert await running is None
            assert "edited while" in editor.messages[-1]

            editor.apply(silence.edit)
            assert "h += x  # rewriter: ignore[out-of-place]\n" in editor.documents[uri].source
            assert await editor.findings(uri) == []

    asyncio.run(session())


def test_an_unsaved_file_counts_for_the_files_that_use_it(project):
    model, _, training = BROKEN.partition("model = ")
    files = {"block.py": model.replace("torch.relu(self.layer(x))", "self.layer(x)"), "pyproject.toml": ""}
    root = project({**files, "train.py": f"from block import *\nmodel = {training}"})

    async def session():
        async with editing(root) as editor:
            block, train = editor.open(root / "block.py"), editor.open(root / "train.py")
            assert await editor.findings(train) == await editor.findings(block) == []
            editor.type(block, "def broken(:")
            assert await editor.findings(block) == []
            editor.type(block, model)
            assert [found.range.start.line for found in await editor.findings(block)] == [11]
            assert [found.range.start.line for found in await editor.findings(train)] == [5]

    asyncio.run(session())
