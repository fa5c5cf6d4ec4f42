import os

import pytest


def test_a_cell_gets_its_report_from_a_real_kernel(here, monkeypatch):
    manager = pytest.importorskip("jupyter_client.manager")
    for name, value in {**here.environment, "JUPYTER_DATA_DIR": str(here.folder / "data"),
                        "IPYTHONDIR": str(here.folder / "ipython")}.items():
        monkeypatch.setenv(name, value)
    assert "Installed" in here.run("python", "-m", "hugefirst", "install-kernel", **os.environ)
    kernel, client = manager.start_new_kernel(kernel_name="hugefirst", cwd=here.folder)

    def run(cell):
        outputs = []
        reply = client.execute_interactive(cell, timeout=60, output_hook=lambda message: outputs.append(
            message["content"].get("text") or message["content"].get("evalue") or
            message["content"].get("data", {}).get("text/plain", "")))
        return reply["content"]["status"], "".join(outputs)

    try:
        run("def load():\n    return bytearray(100 << 20)\nolder = bytearray(300 << 20)")
        for number in 2, 3:
            status, said = run("%%hugefirst\n\ntable = load()\nbytearray(50 << 20)\nlen(table) + 1")
            assert status == "ok" and said.endswith(str((100 << 20) + 1)), said
            assert "100 MiB  malloc blocks  load (Cell In[1], line 2): return bytearray(100 << 20)" in said
            assert f"Cell In[{number}], line 4: bytearray(50 << 20)" in said
            assert "older =" not in said
        status, said = run("%%hugefirst -o page.html\nblock = bytearray(20 << 20)\n1 / 0")
        assert status == "error"
        assert "block = bytearray(20 \\u003c\\u003c 20)" in (here.folder / "page.html").read_text()
        assert "report has no option --ful" in run("%%hugefirst --ful\npass")[1]
    finally:
        client.stop_channels()
        kernel.shutdown_kernel()
    assert not list((here.folder / "tmp").glob("hugefirst*"))


def test_another_kernel_says_what_to_do(here):
    pytest.importorskip("IPython")
    here.write("cells.ipy", "get_ipython().run_cell_magic('hugefirst', '', 'pass')")
    said = here.run("python", "-m", "IPython", "--ext=hugefirst", "cells.ipy", IPYTHONDIR=str(here.folder), status=1)
    assert "needs the hugefirst library" in said
