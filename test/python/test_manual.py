import re
import subprocess


def pages(here):
    return [*here.root.glob("*.md"), *here.root.glob("docs/**/*.md")]


def test_the_tutorial_works_as_written(here):
    """Each line of a sample output has to turn up, with any figures and names."""
    text = (here.root / "docs/getting-started.md").read_text()
    lines = [line for block in re.findall(r"```console\n(.*?)```", text, re.S) for line in block.splitlines()]
    script = "\n".join(line[2:] for line in lines if line.startswith("$ "))
    done = subprocess.run(["bash", "-ec", script], cwd=here.root, env=here.environment, stdin=subprocess.DEVNULL,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    assert done.returncode == 0, done.stdout
    assert "<html" in next(here.folder.glob("tmp/*/tutorial/report.html")).read_text()
    # These depend on the machine's settings and its noise.
    varying = "mode madvise|Nothing here|POLICY=auto|Faults are|% of it on huge"
    for line in lines:
        pattern = re.sub(r"(\\ )+", r" +", re.escape(line.strip()))
        pattern = re.sub(r"[\d,]*\d(\\\.\d+)?", r"[\\d.,]+", re.sub("vm|<listcomp>", r"\\S+", pattern))
        assert line.startswith("$ ") or re.search(varying, line) or re.search(pattern, done.stdout), (line, done.stdout)


def test_links_lead_somewhere(here):
    for page in pages(here):
        for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], page


def test_the_list_of_system_calls_is_whole(here):
    here.write("job.py", """
        import mmap, os, threading, time
        thread = threading.Thread(target=lambda: [bytearray(64 << 20) and time.sleep(0.05) for _ in range(4)])
        thread.start()
        thread.join()
        mmap.mmap(-1, 64 << 20).write(bytes(64 << 20))
        os.wait() if os.fork() else os._exit(0)
        """)

    def calls(*variables):
        here.run("strace", "-fqqo", "calls", "env", *variables, "python", "job.py")
        return set(re.findall(r"^\d+ +(\w+)\(", (here.folder / "calls").read_text(), re.M))

    ours = calls(f"LD_PRELOAD={here.library}", "HUGEFIRST_STATS=s/", "HUGEFIRST_LIVE=1", "HUGEFIRST_TRACE=t") - calls()
    listed = (here.root / "docs/compatibility.md").read_text().partition("## System calls")[2]
    assert "shmget" in ours and not ours - set(re.findall(r"`(\w+)`", listed))
