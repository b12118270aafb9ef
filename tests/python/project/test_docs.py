"""The examples in the README and the manual run, each page's in order, beside the demo's data."""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.MULTILINE | re.DOTALL
    )


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [line for line in lines if re.match(r"stepform |DATA=", line)]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    subprocess.run(
        [sys.executable, ROOT / "examples/make_sample.py", "build/demo/sample"],
        cwd=folder,
        check=True,
    )
    return folder


@pytest.fixture
def run(demo, tmp_path):
    shutil.copytree(demo, tmp_path, dirs_exist_ok=True)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def in_the_demo(*command):
        result = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return in_the_demo


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python(page, run, tmp_path):
    (tmp_path / "page.py").write_text("\n".join([*blocks(page, "python"), "print('the end')"]))
    assert run(sys.executable, "page.py").endswith("the end\n")


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_commands(page, run):
    assert "actions.npy" in run("bash", "-ec", "\n".join(commands(page)))


def test_cpp(run, tmp_path, build_dir):
    library = next(build_dir.glob("installed/lib*/libstepform.so"), None)
    if library is None:
        pytest.skip("needs the installed library, which `make cpp-examples` builds")
    (tmp_path / "page.cpp").write_text("\n".join(blocks("cpp.md", "cpp")))
    run(
        "c++",
        "-std=c++17",
        "page.cpp",
        f"-I{library.parents[1]}/include",
        library,
        f"-Wl,-rpath,{library.parent}",
    )
    assert run("./a.out") == "q99 3.93, y[1] -0.49\n"


def anchors(file):
    """As GitHub makes them: without punctuation, and numbered where a heading comes again."""
    prose = re.sub(r"^```.*?^```", "", file.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    names = Counter(re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings)
    return {f"{name}-{n}" if n else name for name, count in names.items() for n in range(count)}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        file = PAGES[page].parent / (target or page)
        assert file.exists(), target
        assert not anchor or anchor in anchors(file), anchor
