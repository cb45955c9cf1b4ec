import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from gen_ops.codegen.report.plots import HEIGHT, WIDTH, value_plot

HOSTILE = '</script><script>document.title = "ran"</script><img src=x> & "quoted" {{ 7*7 }}'
OPS = f"""
[ops.softplus]
doc = '{HOSTILE}'
expr = "log(1 + exp(x))  # </pre><b id=injected>"

[ops."größe"]
inputs = ["a", "b"]
domain = {{ a = "[0, 2]" }}
expr = "a*b, 3 if a < b else b"

[ops.total]
doc = "Adds a row up."
expr = "sum(x*x)"
"""
# Drives the page as a reader would, and leaves what it saw in the DOM.
READER = """
<script>
const visible = (selector) =>
  [...document.querySelectorAll(selector)].filter((node) => node.checkVisibility());
const seen = { title: document.title };
seen.injected = document.querySelectorAll("img, #injected").length;
seen.doc = document.querySelector(".doc").textContent;
const fraction = document.querySelector("mfrac");
const [above, below] = [...fraction.children].map((part) => part.getBoundingClientRect());
seen.stacked = above.bottom <= below.top;
const plots = () => ["float32", "float64"].map((d) => visible(`#op-softplus svg.${d}`).length);
seen.plots = [plots()];
document.querySelector("[value=float64]").click();
seen.plots.push(plots());
seen.found = ["ROW adds", "größe", "exp", "nothing like it", ""].map((text) => {
  search.value = text;
  search.dispatchEvent(new Event("input"));
  return visible("nav a").map((link) => link.textContent).join() + "|" + visible("article").length;
});
document.body.dataset.seen = JSON.stringify(seen);
</script>
"""
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --window-size=1300,900 --dump-dom"""


@pytest.fixture(scope="module")
def page(tmp_path_factory, gen_ops_command):
    folder = tmp_path_factory.mktemp("report")
    (folder / "ops.toml").write_text(OPS, encoding="utf-8")
    run = gen_ops_command(folder, "report", PATH="", CC="no-compiler")
    assert (run.returncode, run.stderr) == (0, "")
    assert sorted(path.name for path in folder.iterdir()) == ["ops.toml", "report.html"]
    return (folder / "report.html").read_text(encoding="utf-8")


def test_the_page_needs_nothing_else(page):
    links = re.findall(r'<[^<>]*\b(?:href|src)="([^"]*)"', page)
    assert all(link.startswith(("#", "data:")) for link in links)
    assert not re.search(r"url\(|@import|https?:", page)


def test_only_the_naive_curve_crosses_the_limit(page):
    plots = re.findall(r'<svg class="errors float32".*?</svg>', page, re.S)[:3]
    assert len(plots) == 3
    for plot in plots:
        limit = float(re.search(r'class="rule" d="M0,(\d+)', plot)[1])
        naive, generated = (
            [float(y) for y in re.findall(r",([\d.]+)", re.search(f'"{name}" d="(.*?)"', plot)[1])]
            for name in ("naive", "generated")
        )
        assert min(naive) < limit <= min(generated)  # SVG's y points down


def test_in_chromium(page, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("Chromium is not installed")
    path = tmp_path / "report.html"
    path.write_text(page.replace("</body>", f"{READER}</body>"), encoding="utf-8")
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    flags = [*FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * as_root]
    dom = subprocess.run(
        [browser, *flags, path.as_uri()], capture_output=True, encoding="utf-8", timeout=120
    ).stdout
    seen = json.loads(html.unescape(re.search(r'data-seen="(.*?)"', dom)[1]))
    assert seen.pop("title") != "ran"
    assert seen == {
        "injected": 0,
        "doc": HOSTILE,
        "stacked": True,
        "plots": [[3, 0], [0, 3]],
        "found": ["total|1", "größe|1", "softplus|1", "|0", "softplus,größe,total|3"],
    }


def test_a_curve_is_drawn_to_scale():
    xs = np.linspace(-5, 5, 11)
    plot = value_plot(xs, 2 * xs)
    points = [tuple(map(float, p.split(","))) for p in plot.paths["value"][1:].split()]
    assert points[5] == (WIDTH / 2, HEIGHT / 2) == (WIDTH / 2, plot.rule)
    assert (round(points[-1][1]), "10") in plot.y_ticks


@pytest.mark.parametrize(
    ("function", "strokes"),
    [
        (np.floor, 11),
        (np.sin, 1),
        (np.tan, 5),
        (np.log, 1),
        (lambda x: 1 / (x - 0.01), 2),
        (np.zeros_like, 1),
    ],
)
def test_the_pen_lifts_at_jumps_and_poles(function, strokes):
    xs = np.linspace(-5, 5, 151)
    with np.errstate(all="ignore"):
        ys = function(xs)
    assert value_plot(xs, ys).paths["value"].count("M") == strokes


def test_it_replaces_only_its_own_page(run, tmp_path):
    (tmp_path / "ops.toml").write_text('[ops.a]\nexpr = "x"\n[ops.b]\nexpr = "2*x"')
    (tmp_path / "report.html").write_text("mine")
    assert run("report").exit_code == 2
    assert (tmp_path / "report.html").read_text() == "mine"
    assert run("report", "-o", "generated/page.html").exit_code == 2
    assert "no op 'c'" in run("report", "c", "-o", "site/ops.html").stderr
    for names in (["a", "b"], ["b"]):
        assert run("report", *names, "-o", "site/ops.html").exit_code == 0
        page = (tmp_path / "site" / "ops.html").read_text(encoding="utf-8")
        assert re.findall(r'id="op-(\w+)"', page) == names
