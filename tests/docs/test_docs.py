# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Keeps the docs true to the tree.

A block of C or C++ compiles alone, or follows `<!-- from PATH -->` and is an excerpt of that file. A link leads to a
file, to its heading if it names one, and to a file that holds the name if its text is one code span.
"""
import os
import re
import subprocess
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
COMPILERS = {"c": [os.environ.get("CC", "cc"), "-std=c11", "-xc"],
             "cpp": [os.environ.get("CXX", "c++"), "-std=c++20", "-xc++"]}


def stripped(text):
    return "\n".join(line.strip() for line in text.splitlines())


def prose(text):
    return re.sub(r"^```.*?^```", "", text, flags=re.M | re.S)


def code_faults(text):
    for source, language, code in re.findall(r"^(?:<!-- from (\S+) -->\n)?```(c|cpp)\n(.*?)^```", text, re.M | re.S):
        if source:
            if stripped(code) not in stripped((ROOT / source).read_text()):
                yield f"not in {source}:\n{code}"
            continue
        result = subprocess.run([*COMPILERS[language], "-fsyntax-only", "-Wall", "-Wextra", "-Werror",
                                 "-Wno-missing-field-initializers", "-I.", "-Iinclude", "-"],
                                input=code, text=True, capture_output=True, cwd=ROOT)
        if result.returncode != 0:
            yield result.stderr


def anchors(text):
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall("^#+ (.*)", text, re.M)}


def link_faults(page, text):
    for label, path, anchor in re.findall(r"\[([^]]+)]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(text)):
        target = page.parent / path if path else page
        name = re.fullmatch("`([^`]+)`", label)
        if not target.exists():
            yield f"{path} is missing"
        elif anchor and anchor not in anchors(prose(target.read_text())):
            yield f"{target.name} has no heading {anchor}"
        elif name and not path.endswith(name[1]) and name[1] not in target.read_text():
            yield f"{path} does not hold {name[1]}"


class Docs(unittest.TestCase):
    maxDiff = None

    def test_code_compiles(self):
        self.assertEqual([], [(page.name, fault) for page in PAGES for fault in code_faults(page.read_text())])

    def test_links_lead_somewhere(self):
        self.assertEqual([], [(page.name, fault) for page in PAGES for fault in link_faults(page, page.read_text())])

    def test_the_reference_gives_each_call_one_context(self):
        headers = "".join(header.read_text() for header in ROOT.glob("include/rdmaport/*.h"))
        reference = (ROOT / "docs/using/api.md").read_text()
        rows = re.findall(r"^\| (.*) \| (?:loop|thread|anywhere|sleeps) \|", reference, re.M)
        declared = re.findall(r"^RP_(?:KERNEL_)?API [^(;]*?(rp_\w+)\(", headers, re.M)
        self.assertCountEqual(declared, re.findall(r"\w+", " ".join(rows)))

    def test_each_fault_is_found(self):
        for text in ("```c\nint x = y;\n```", "```cpp\nint x = nullptr;\n```", "<!-- from run -->\n```c\nint x;\n```"):
            self.assertEqual(1, len(list(code_faults(text))), text)
        for text in ("[a](nowhere.md)", "[a](README.md#nowhere)", "[`nowhere`](run)"):
            self.assertEqual(1, len(list(link_faults(ROOT / "README.md", text))), text)


if __name__ == "__main__":
    unittest.main()
