"""The report as users meet it: real results folders, the command, and a browser."""

import base64
import json
import re
import shutil
import subprocess
import sys
import tomllib
from html import unescape
from statistics import mean

import pytest

from support import ROOT, fogwalk, need, results

pytest.importorskip("matplotlib")
pytest.importorskip("scipy")

from PIL import Image

from fogwalk.errors import BadInput
from fogwalk.selection import POLICIES
from fogwalk_emulator import report
from fogwalk_emulator.report import drawing
from fogwalk_emulator.world.scenario import load_variants

SHORT = ["--periods", 3, "--tasks-per-period", 20]
TWO = ["--policy", "bfs", "--policy", "agfs"]
AWKWARD = '<b>"A" & $\\notacommand{$ 雾</b>'


def simulate(out, *args):
    fogwalk("simulate", *args, "--processes", 1, "--no-report", "--out", out)
    return out


def write_report(folders, out):
    return report.write_report(folders, out).path


def words(page):
    """The page's text, with a bar after each table cell."""
    html = page.read_text().partition("<body>")[2].replace("</td>", "|")
    return unescape(re.sub(r"<[^>]*>", "", html))


def edit_summary(folder, change):
    summary = json.loads((folder / "summary.json").read_text())
    change(summary)
    (folder / "summary.json").write_text(json.dumps(summary))
    return summary


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("report") / "walk", *TWO, *SHORT, "--runs", 3)


@pytest.fixture
def copy(walk, tmp_path):
    return shutil.copytree(walk, tmp_path / "copy")


@pytest.fixture(scope="module")
def printed(walk, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    return out, json.loads(fogwalk("report", walk, "--out", out, "--json").stdout)


@pytest.fixture
def figures(monkeypatch):
    """Keeps each figure by name, laid out but not encoded, which is most of a report's time."""
    kept = {}

    def save(figure, stem):
        kept[stem.name] = figure
        drawing.lay_out(figure)
        stem.write_bytes(b"")
        return stem, stem

    monkeypatch.setattr(drawing, "save", save)
    return kept


def test_the_finding_comes_first_and_agrees_with_the_summary(walk, printed):
    out, told = printed
    found = results(walk)[0]["results"]
    best = min(found, key=lambda result: result["mean_delay_s"])
    (finding,) = told["findings"]
    assert finding.startswith(
        f"{best['policy']} had the lowest mean delay: {best['mean_delay_s']:.3g} s"
    )
    assert told["report"] == str(out / "report.html")
    text = words(out / "report.html")
    assert text.index(finding) < text.index("Simulated, not measured") < text.index("At a glance")
    assert "Generated walk" in text
    assert "fogwalk simulate --policy bfs --policy agfs" in text


def test_figures_are_fit_for_a_paper(printed):
    out, told = printed
    assert sorted(told["figures"]) == sorted(map(str, (out / "figures").iterdir()))
    pictures = list((out / "figures").glob("*.png"))
    names = {"results", "timeline", "density", "delay-parts", "delay-distribution", "cumulative"}
    assert {path.stem for path in pictures} == names
    for path in pictures:
        with Image.open(path) as picture:
            assert min(picture.info["dpi"]) >= 200
        pdf = path.with_suffix(".pdf").read_bytes()
        assert b"/FontFile2" in pdf
        assert b"/Type3" not in pdf and b"/Subtype /Image" not in pdf


def test_a_browser_shows_the_moved_page_and_fetches_nothing(printed, tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    need(browser, "chromium")
    shutil.copy(printed[0] / "report.html", tmp_path / "moved.html")
    # The page allows no script, so the one that questions it is in a frame around it.
    (tmp_path / "probe.html").write_text("""<pre id="out"></pre><iframe src="moved.html"
        width="1000" onload="const w = contentWindow, d = w.document;
        out.textContent = JSON.stringify({
          widths: [...d.images].map(i => i.complete ? i.naturalWidth : 0),
          fetched: w.performance.getEntriesByType('resource').map(entry => entry.name),
          targets: [...d.querySelectorAll('[src], [href]')]
            .map(e => e.getAttribute('src') || e.getAttribute('href'))
            .filter(to => !to.startsWith('data:') && !d.getElementById(to.slice(1))),
          overflows: d.documentElement.scrollWidth > d.documentElement.clientWidth,
          styled: w.getComputedStyle(d.querySelector('nav')).position == 'sticky'})"></iframe>""")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--dump-dom"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--allow-file-access-from-files", "--enable-logging=stderr"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    command = [browser, *flags, (tmp_path / "probe.html").as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert json.loads(unescape(re.search(r'id="out">(.*?)</pre>', done.stdout)[1])) == {
        "widths": [round(drawing.WIDTH * drawing.DPI)] * 6,
        "fetched": [],
        "targets": [],
        "overflows": False,
        "styled": True,
    }
    assert "Content Security Policy" not in done.stderr


def test_the_page_holds_its_pdfs(printed):
    links = re.findall(
        r'download="(.*?)" href="data:application/pdf;base64,(.*?)"',
        (printed[0] / "report.html").read_text(),
    )
    held = {name: base64.b64decode(data) for name, data in links}
    assert held == {path.name: path.read_bytes() for path in printed[0].glob("figures/*.pdf")}


def test_a_new_report_removes_the_old_one_s_figures_and_no_others(copy, tmp_path):
    out = tmp_path / "again"
    write_report([copy], out)
    (out / "figures" / "mine.png").write_text("")
    page = report.write_report([simulate(tmp_path / "crowd", "crowd", "--periods", 1)], out)
    assert set((out / "figures").iterdir()) == {*page.figures, out / "figures" / "mine.png"}


def test_curves_end_at_the_summarys_totals(copy, figures):
    write_report([copy], copy)
    found = results(copy)[0]["results"]
    _, so_far, cost, regret = figures["cumulative"].axes
    for axes, key in ((so_far, "mean_delay_s"), (cost, "switch_cost_s"), (regret, "regret_s")):
        ends = [line.get_ydata()[-1] for line in axes.lines]
        assert ends == pytest.approx([result[key] for result in found], rel=1e-4)
        assert len(axes.collections) == len(found), "a band for each policy"


def test_all_policies_among_hundreds_of_nodes_keep_their_labels_apart(tmp_path, figures):
    policies = [word for name in POLICIES.built_in for word in ("--policy", name)]
    dense = ["--set", "walk.visible=300", "--set", "walk.new=100"]
    write_report([simulate(tmp_path, *policies, *SHORT, *dense)], tmp_path)
    assert "no confidence bands" in words(tmp_path / "report.html")
    assert "the oracle aside" in words(tmp_path / "report.html")
    assert len({line.get_color() for line in figures["cumulative"].axes[0].lines}) == len(
        POLICIES.built_in
    )
    for name, figure in figures.items():
        with drawing.style():
            boxes = [part.get_tightbbox() for part in (*figure.axes, *figure.legends)]
        for index, box in enumerate(boxes):
            assert figure.bbox.padded(1).count_contains(box.corners()) == 4, name
            assert not box.padded(-1).count_overlaps(boxes[:index]), name


def test_users_text_stays_text_and_the_folder_needs_no_other_file(tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    (source / "mine.py").write_text(
        "from fogwalk.selection.rules import Uniform\n"
        "class _Mine(Uniform):\n"
        "    def __init__(self, rng, note=''):\n"
        "        super().__init__(rng)\n"
    )
    (source / "odd.toml").write_text(
        f"name = '{AWKWARD}'\ndescription = '<script>1</script>'\n"
        f"policies = ['./mine.py:_Mine,note=$\\nope{{$', 'agfs']\n"
        f"[sweep]\ntask.urgency = [2, 3]\nname = ['{AWKWARD}', 'a,b']\n"
    )
    folder = simulate(tmp_path / "made", source / "odd.toml", *SHORT)
    shutil.rmtree(source)
    moved = folder.rename(tmp_path / "moved")
    page = write_report([moved], moved)
    assert not re.search("<b>|<script", page.read_text())
    assert AWKWARD in words(page) and "mine.py:_Mine,note=$\\nope{$|60|" in words(page)
    assert (moved / "figures" / "timeline.pdf").exists()


def test_a_sweep_shows_each_setting_and_gives_a_scenario_that_runs_again(tmp_path, figures):
    folder = simulate(tmp_path / "sweep", "selection-paper", *TWO, *SHORT, "--runs", 2)
    page = write_report([folder], folder)
    summary = json.loads((folder / "summary.json").read_text())
    assert "That is at switch_cost=100 ms; walk.visible=23, walk.new=9." in words(page)
    cost = next(a for a in figures["sweep-switch-cost"].axes if "cost (s" in a.get_ylabel())
    assert list(cost.lines[0].get_xdata()) == pytest.approx([50, 100, 200])
    assert list(cost.lines[0].get_ydata()) == [
        result["switch_cost_s"]
        for result in summary["results"]
        if result["policy"] == "bfs" and "visible=23" in result["variant"]
    ]
    assert "sweep-walk" in figures
    assert len(figures["density"].axes[0].lines) == 2
    listing = unescape(re.findall(r"<pre>(.*?)</pre>", page.read_text(), re.DOTALL)[1])
    assert tomllib.loads(listing)["runs"] == 2
    (tmp_path / "again.toml").write_text(listing)
    again = [variant.scenario.as_written() for variant in load_variants(f"{tmp_path}/again.toml")]
    assert again == [variant["scenario"] for variant in summary["variants"]]
    assert "no variant 'x'" in fogwalk("report", folder, "--variant", "x", status=2).stderr


def test_a_swept_parameter_is_one_curve(tmp_path, figures):
    write_report([simulate(tmp_path, *TWO, *SHORT, "--set", "sweep.agfs.c=[8,1,2,4]")], tmp_path)
    figure = figures["sweep-agfs-c"]
    assert [text.get_text() for text in figure.legends[0].texts] == ["bfs", "agfs"]
    assert list(figure.axes[0].lines[1].get_xdata()) == [1, 2, 4, 8]


def test_the_tree_gets_its_figures_tests_and_queues(tmp_path, figures):
    counts = ["--set", "sweep.nodes.fog.count=[1,12,13]"]
    text = words(write_report([simulate(tmp_path, "tree", *counts, "--runs", 1)], tmp_path))
    expected = {"sweep-nodes-fog-count", "over-fog-counts", "tiers", "prices", "learning", "queues"}
    assert expected <= set(figures)
    assert re.search(r"Between methods\|[^|]+\|2\|.*\nWithin methods\|[^|]+\|6\|", text)
    assert "least significant difference" in text and "Mann–Whitney U" in text
    assert "spsb|fog-12|1|20|" in text


def test_measured_stands_against_simulated(walk, copy, tmp_path, figures):
    def as_if_measured(summary):
        summary |= {"mode": "emulated", "core_ghz": 9.0, "warnings": ["it fell behind"]}
        summary["results"][0]["mean_delay_s"] *= 1.25

    edit_summary(copy, as_if_measured)
    text = words(write_report([copy, walk], tmp_path / "both"))
    assert "The simulated mean delay is within 20% of the measured one." in text
    assert "|-20.0%|" in text and "9 GHz" in text and "it fell behind" in text
    assert "scenarios differ" not in text
    assert {"both-measured-simulated", "copy-timeline", "walk-timeline"} <= set(figures)


def test_a_simulation_fitted_to_the_measurement_says_so(walk, copy, tmp_path, figures):
    edit_summary(copy, lambda summary: summary.update(mode="emulated"))
    fitted = simulate(tmp_path / "fitted", *TWO, *SHORT, "--calibrate", copy, "--replay", copy)
    text = words(write_report([copy, fitted], tmp_path / "both"))
    assert "fitted was calibrated on copy" in text and "fitted replays recorded choices" in text


def test_an_interrupted_run_is_left_out_of_the_means(copy, figures):
    def interrupt(summary):
        summary["complete"] = False
        result = summary["results"][0]
        result["runs"][2] |= {"finished": False, "regret_s": 0}

    runs = edit_summary(copy, interrupt)["results"][0]["runs"]
    (copy / "tasks.csv").write_bytes((copy / "tasks.csv").read_bytes()[:-40])
    assert "did not finish" in words(write_report([copy], copy))
    mean_s = (runs[0]["regret_s"] + runs[1]["regret_s"]) / 2
    assert figures["cumulative"].axes[3].lines[0].get_ydata()[-1] == pytest.approx(mean_s, 1e-4)


def test_a_run_that_was_killed_or_never_began(copy, figures):
    edit_summary(copy, lambda summary: summary.update(complete=False, results=[]))
    assert "No run ended." in words(write_report([copy], copy))
    assert "timeline" in figures
    (copy / "tasks.csv").write_text((copy / "tasks.csv").read_text().partition("\n")[0] + "\n")
    assert "No task was recorded." in words(write_report([copy], copy))


@pytest.mark.parametrize(
    ("local", "told", "strip"),
    [
        ("true", "ran on the device itself", "local"),
        ("false", "No task was delivered in time, of 5.", "missed"),
    ],
)
def test_a_walk_with_no_node_in_view(tmp_path, figures, local, told, strip):
    (tmp_path / "alone.toml").write_text(
        "[walk]\nperiods = 1\ntasks_per_period = 5\n[[nodes]]\nname = 'far'\nperiods = [3]\n"
        f"[[devices]]\nlocal = {local}\n"
    )
    folder = simulate(tmp_path / "out", tmp_path / "alone.toml")
    assert told in words(write_report([folder], folder))
    assert [label.get_text() for label in figures["timeline"].axes[0].get_yticklabels()] == [strip]


def test_a_policy_does_not_win_by_failing(tmp_path, figures):
    (tmp_path / "pick.py").write_text(
        "from fogwalk.selection import Policy\n"
        "class Pick(Policy):\n"
        "    def __init__(self, rng, node):\n"
        "        self.node = node\n"
        "    def choose(self, nodes, task, now):\n"
        "        return next((n for n in nodes if n.name == self.node), nodes[0])\n"
    )
    (tmp_path / "two.toml").write_text(
        "runs = 2\npolicies = ['./pick.py:Pick,node=wild,label=Wild', "
        "'./pick.py:Pick,node=calm,label=Calm', 'oracle,label=Bound']\n"
        "[walk]\nperiods = 1\ntasks_per_period = 100\n"
        "[task]\ndeadline = '1 s'\ncycles = '3 M'\n"
        "[[nodes]]\nname = 'wild'\nwait_mean = '2 s'\nwait_spread = '3 s'\nslots = 20\n"
        "[[nodes]]\nname = 'calm'\nwait_mean = '0.5 s'\nwait_spread = '0.3 s'\nslots = 20\n"
        "[[devices]]\nlocal = false\n"
    )
    folder = simulate(tmp_path / "out", tmp_path / "two.toml")
    summary, rows = results(folder)
    survivors_s = {
        name: mean(float(r["total_s"]) for r in rows if (r["policy"], r["status"]) == (name, "ok"))
        for name in ("Wild", "Calm")
    }
    assert survivors_s["Wild"] < survivors_s["Calm"]
    text = words(write_report([folder], folder))
    assert "Calm had the lowest mean delay, the oracle aside" in text
    wild, calm, _ = summary["results"]
    assert f"Calm {100 * calm['missed_ratio']:.3g}%, Wild {100 * wild['missed_ratio']:.3g}%" in text
    assert [bar.get_width() for bar in figures["misses"].axes[0].patches][:2] == pytest.approx(
        [100 * wild["missed_ratio"], 100 * calm["missed_ratio"]]
    )
    assert "stalls" in figures


def test_old_results_show_what_they_lack_and_what_was_modelled(tmp_path, figures):
    stored = ROOT / "tests" / "stored" / "0.1.0" / "results"
    text = words(write_report([stored / "sweep"], tmp_path))
    assert "summed again" in text and "|unknown|" in text
    text = words(write_report([stored / "emulated"], tmp_path))
    assert "of the delay is modelled" in text
    assert "compute (modelled)" in [t.get_text() for t in figures["delay-parts"].legends[0].texts]
    text = words(write_report([stored / "street"], tmp_path))
    assert "Walk: street.csv" in text and "Generated walk" not in text


def test_a_swept_quantity_is_a_line_whatever_its_units(tmp_path, figures):
    costs = "--set=sweep.switch_cost=['500 ms', '2 s']"
    write_report([simulate(tmp_path, *TWO, *SHORT, costs)], tmp_path)
    axes = figures["sweep-switch-cost"].axes[0]
    assert list(axes.lines[0].get_xdata()) == [500, 2000] and "(ms)" in axes.get_xlabel()


def test_routes_get_maps_whose_dots_have_their_site_s_colour(tmp_path, figures):
    small = ["--set=devices.device.count=6", "--set=walk.sites=5", "--set=walk.area=300 m"]
    folder = simulate(tmp_path, "city", "--policy=strongest", "--periods=2", *small)
    assert "Each kind of task" in words(write_report([folder], folder))
    rows = [row for row in results(folder)[1] if row["status"] == "ok"]
    sites = json.loads((folder / "walk.json").read_text())["sites"][""]
    routes, _, busy, dots, _ = figures["map-nodes"].axes[0].collections
    assert len(routes.get_segments()) == 6
    assert dots.get_offsets().tolist() == [[float(r["x_m"]), float(r["y_m"])] for r in rows]
    places = busy.get_offsets().tolist()
    fills = busy.get_facecolors().tolist()
    assert dots.get_facecolors().tolist() == [fills[places.index(sites[r["node"]])] for r in rows]
    cells = figures["map-delay"].axes[0].collections[-1].get_array()
    assert cells.min() >= min(float(row["total_s"]) for row in rows)
    assert "prices" not in figures, "devices that always offload pay the reserve price"


def test_the_summary_alone_is_enough(copy, figures):
    (copy / "tasks.csv").unlink()
    (copy / "walk.json").unlink()
    text = words(write_report([copy], copy))
    assert "tasks.csv is missing" in text and "walk.json is missing" in text
    assert set(figures) == {"results"}


@pytest.mark.parametrize(
    ("name", "old", "new", "error"),
    [
        ("tasks.csv", "policy,", "strategy,", "header is not fogwalk's"),
        ("tasks.csv", ",ok,", ",ok,x", "tasks.csv: damaged"),
        ("summary.json", '"variants"', '"others"', "not a whole fogwalk summary"),
        ("summary.json", '"host"', '"others"', "not a whole fogwalk summary"),
    ],
)
def test_a_damaged_file_is_named(copy, name, old, new, error):
    (copy / name).write_text((copy / name).read_text().replace(old, new, 1))
    with pytest.raises(BadInput, match=error):
        write_report([copy], copy)


def test_a_folder_without_results_is_bad_input(tmp_path):
    assert "give a results folder" in fogwalk("report", tmp_path, status=2).stderr


def test_without_the_lab_extra_the_error_says_how_to_get_it(walk):
    code = "import sys; sys.modules['matplotlib'] = None; import fogwalk.__main__"
    done = subprocess.run([sys.executable, "-c", code, "report", walk], capture_output=True)
    assert done.returncode == 1
    assert done.stderr == b"fogwalk: a report needs the lab extra: pip install 'fogwalk[lab]'\n"
