"""Run the benchmarks, and write their rows into docs/performance.md and docs/verification.md.

    ./run python benchmarks/table.py                     all of them
    ./run python benchmarks/table.py runs overhead       one, or only some of its parts

A benchmark with peers runs under the Python that `--peers` names: see its docstring.
"""

import argparse
import fcntl
import re
import subprocess
import sys
import time
from pathlib import Path

FOLDER = Path(__file__).parent
PAGES = [FOLDER.parent / "docs" / f"{name}.md" for name in ("performance", "verification")]
HEADER = "| What | Target | Measured | |\n| --- | --- | --- | --- |\n"
# A paragraph that opens with a benchmark's command, and the table below it
SECTION = r"(^`benchmarks/({})\.py({})`.*?\n\n)((?:\|[^\n]*\n)*)"


def sections():
    """The page, the benchmark and the arguments of each table."""
    pattern = re.compile(SECTION.format(r"\w+", r"[\w ]*"), re.M | re.S)
    return [
        (page, m[2], m[3].split()) for page in PAGES for m in pattern.finditer(page.read_text())
    ]


def measure(python, topic, arguments):
    command, rows = [python, FOLDER / f"{topic}.py", *arguments], []
    start = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as job:
        for line in job.stdout:
            print(line, end="", flush=True)
            rows += [line] * line.startswith("| ")
    print(f"{topic} took {time.monotonic() - start:.0f} s.")
    return None if job.returncode else rows


def record(page, topic, own, rows, keep_others):
    def table(match):
        earlier = match[4].splitlines(keepends=True)[2:] if keep_others else []
        by_name_and_target = {tuple(row.split("|")[1:3]): row for row in earlier + rows}
        return match[1] + HEADER + "".join(by_name_and_target.values() if earlier else rows)

    pattern = SECTION.format(topic, "".join(f" {word}" for word in own))
    with page.open("r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        text = re.sub(pattern, table, file.read(), flags=re.M | re.S)
        file.seek(0)
        file.write(text)
        file.truncate()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peers", default=sys.executable, metavar="PYTHON")
    parser.add_argument("topic", nargs="?", choices=sorted({topic for _, topic, _ in sections()}))
    parser.add_argument("arguments", nargs="*")
    given, failed = parser.parse_args(), []
    for page, topic, own in sections():
        is_other_part = own and given.arguments and own[0] not in given.arguments
        if given.topic not in (None, topic) or is_other_part:
            continue
        has_peers = "pip install" in (FOLDER / f"{topic}.py").read_text()
        rows = measure(given.peers if has_peers else sys.executable, topic, own or given.arguments)
        if rows is None:
            failed.append(topic)
        else:
            record(page, topic, own, rows, keep_others=bool(given.arguments) and not own)
    if failed:
        sys.exit(f"These failed, so their tables stay as they were: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
