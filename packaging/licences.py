#!/usr/bin/env python3
"""Checks that every crate in our programs may be shipped in an MIT-licensed binary.

With --notices it also prints their licence texts, which a binary package must carry.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

ACCEPTED = {
    "0BSD",
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "CC0-1.0",
    "ISC",
    "MIT",
    "Unicode-3.0",
    "Unlicense",
    "Zlib",
}
PROGRAMS = ["unspool", "unspool-engine", "unspoold"]


def is_accepted(expression: str) -> bool:
    """Evaluates an SPDX expression.

    >>> [is_accepted(text) for text in ("GPL-3.0 OR MIT", "MIT/GPL-3.0", "(MIT OR ISC) AND Zlib")]
    [True, True, True]
    >>> [is_accepted(text) for text in ("", "GPL-3.0", "(MIT OR ISC) AND GPL-3.0")]
    [False, False, False]
    """
    while group := re.search(r"\(([^()]*)\)", expression):
        expression = expression.replace(group[0], "MIT" if is_accepted(group[1]) else "refused")
    return any(
        all(term.split(" WITH ")[0].strip() in ACCEPTED for term in choice.split(" AND "))
        for choice in re.split(" OR |/", expression)
    )


def cargo(*arguments: str) -> str:
    root = Path(__file__).parent.parent
    return subprocess.check_output(["cargo", *arguments], cwd=root, text=True)


def main() -> int:
    selection = [f"--package={name}" for name in PROGRAMS]
    tree = cargo("tree", "--locked", "--edges=normal,no-proc-macro", "--prefix=none", *selection)
    shipped = {tuple(line.split()[:2]) for line in tree.splitlines()}
    host = cargo("-vV").split("host: ")[1].split()[0]
    metadata = cargo("metadata", "--locked", "--format-version=1", f"--filter-platform={host}")
    refused = 0
    for crate in json.loads(metadata)["packages"]:
        if not crate["source"] or (crate["name"], f"v{crate['version']}") not in shipped:
            continue
        title = f"{crate['name']} {crate['version']}: {crate['license']}"
        if not is_accepted(crate["license"] or ""):
            print(f"this licence is not among the accepted ones: {title}", file=sys.stderr)
            refused += 1
        if "--notices" in sys.argv:
            print(f"==== {title}\n")
            for file in sorted(Path(crate["manifest_path"]).parent.iterdir()):
                if file.is_file() and re.match("licen[cs]e|copying|notice", file.name.lower()):
                    print(file.read_text(errors="replace"))
    return 1 if refused else 0


if __name__ == "__main__":
    sys.exit(main())
