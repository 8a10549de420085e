import io

import pytest
from tqdm import tqdm

REDRAWN = {
    "carriage returns": ("a\n\r10%\r20%\r100%\nb\n", "a\n100%\nb"),
    "a return after each state": ("10%\r20%\r", "20%"),
    "Windows line ends": ("a\r\nb\r\n", "a\nb"),
    "backspaces": ("at █1\b\b█2\b\b█3\n", "at █3"),
    "Keras": (
        "Epoch 1\n\r\x1b[1m1/2\x1b[0m \x1b[32m━\x1b[0m 9" + "\b" * 40 + "\r\x1b[1m2/2\x1b[0m ━━ 8\n",
        "Epoch 1\n2/2 ━━ 8",
    ),
    "several lines": (
        "x\n\x1b[?25la 1\nb 1\r\x1b[2K\x1b[1A\x1b[2Ka 2\nb 2\n\x1b[2Fa 3\nb 3\n",
        "x\na 3\nb 3",
    ),
    "a bar below another": ("\rout 1\n\rin 1\x1b[A\n\rin 2\x1b[A\router 2", "outer 2\nin 2"),
    "erased below": ("a\nb\nc\n\x1b[2A\x1b[Jd", "a\nd"),
    "past the top": ("a\n\x1b[9Ab\b\b\bc", "c"),
    "a link": ("\x1b]8;;file\x1b\\name\x1b]8;;\x07", "name"),
}


@pytest.mark.slow
def test_only_the_last_state_of_a_redrawn_line_is_kept(box):
    for text, shown in REDRAWN.values():
        assert box.output(f"print({text!r}, end='')") == shown


@pytest.mark.slow
def test_a_sequence_may_arrive_in_pieces(box):
    for text, shown in (REDRAWN["Keras"], REDRAWN["a link"]):
        program = (
            f"import os, time\nfor byte in {text.encode()!r}: os.write(1, bytes([byte])); time.sleep(0.002)"
        )
        assert box.output(program) == shown


@pytest.mark.slow
def test_megabytes_of_progress_bars_crowd_nothing_out(box):
    log = box.output("""
        for epoch in range(20):
            print("".join(f"\\r{step:4} {'#' * 100}" for step in range(2000)))
            print("loss", epoch)
    """)
    assert log == "\n".join(f"1999 {'#' * 100}\nloss {epoch}" for epoch in range(20))


@pytest.mark.slow
def test_bars_still_collapse_once_the_log_has_been_cut(box):
    log = box.output("print('first'); print('line\\n' * 100_000 + '\\r50%' * 100_000 + '\\rdone')")
    assert log.startswith("first\n") and "bytes left out" in log and log.endswith("line\nline\ndone")


@pytest.mark.slow
def test_nested_tqdm_bars_leave_one_line(box):
    drawn = io.StringIO()
    for _ in tqdm(range(3), "epochs", file=drawn, mininterval=0):
        for _ in tqdm(range(50), "steps", file=drawn, mininterval=0, leave=False):
            pass
    (line,) = box.output(f"print({drawn.getvalue()!r})").splitlines()
    assert line.startswith("epochs: 100%")
