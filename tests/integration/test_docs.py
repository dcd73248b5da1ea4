"""Run or parse the commands and code in the docs, and resolve their links."""

import re
import shlex
import socket
from itertools import pairwise
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from scripts.generate_reference import render_pages
from tests.compatibility.commands import load_commands, run_command_line
from tests.support.helpers import read_frame_log, require_programs
from wildfire_edge.doctor.check_result import make_note
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.simulation import Flight, SimulatedCamera

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
TUTORIAL = ROOT / "docs/tutorial.md"
DOCS_PAGES = sorted(ROOT.glob("docs/**/*.md"))
ALL_PAGES = [README, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *DOCS_PAGES]
COMMANDS = load_commands()
SCRIPT_FLAGS = {
    flag
    for script in (*ROOT.glob("benchmarks/**/*.py"), *ROOT.glob("scripts/*.py"))
    for flag in re.findall(r'add_argument\(\s*"(--[\w-]+)"', script.read_text("utf-8"))
}
TEST_PATTERN = "videotestsrc is-live=true pattern=snow foreground-color=0xffd0ffd0 ! video/x-raw,"
# Appended to the documented commands to keep them short.
EXTRA_ARGUMENTS = {
    "wf-run": "--max-frames 4",
    "wf-bench": "--frames 3 --rgb-size 320x180 --tir-size 160x128",
    "wf-train": "--max-steps 2 --batch-size 2 --set unlabelled_batch_size=2 --size 320x256",
}


def parse_tokens(page):
    """Return the page's block and inline Markdown tokens, in document order."""
    blocks = MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def get_code_blocks(page, language):
    tokens = parse_tokens(page)
    return [token.content for token in tokens if token.type == "fence" and token.info == language]


def get_code_spans(page):
    return [token.content for token in parse_tokens(page) if token.type == "code_inline"]


def get_links(page):
    links = (token.attrGet("href") or token.attrGet("src") for token in parse_tokens(page))
    return [link for link in links if link]


def get_anchors(page):
    """Return the anchors that GitHub generates for the page's headings."""
    token_pairs = pairwise(parse_tokens(page))
    headings = (text.content for tag, text in token_pairs if tag.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def get_command_lines(page):
    """Return the argv of each wf-* command in the page's shell blocks."""
    script = "".join(get_code_blocks(page, "sh")).replace("\\\n", "")
    script = re.sub(r"#.*", "", script)
    return [shlex.split(command) for command in re.findall(r"\bwf-[^&|;\n]*", script)]


def resolve_command(argv):
    """Return the command or subcommand that `argv` invokes, and its arguments."""
    if len(argv) > 1 and (subcommand := COMMANDS.get(" ".join(argv[:2]))):
        return subcommand, argv[2:]
    return COMMANDS[argv[0]], argv[1:]


def get_flags(command):
    commands = [command, *getattr(command, "commands", {}).values()]
    parameters = (parameter for command in commands for parameter in command.params)
    return {"--help"}.union(*(option.opts + option.secondary_opts for option in parameters))


def format_page_id(page):
    return page.name


@pytest.fixture(scope="module")
def simulated_files(tmp_path_factory):
    """Write the input files that the docs refer to."""
    directory = tmp_path_factory.mktemp("docs")
    rgb_camera, tir_camera = SimulatedCamera((640, 360), 64), SimulatedCamera((320, 256), 45)
    for name, seeds, times_s in (
        ("flight", [11], (3, 7, 12, 16)),
        ("labelled", [9, 12, 13, 16, 2], (3, 12)),
    ):
        for seed in seeds:
            flight = Flight(seed, rgb_camera, tir_camera, light="day")
            for time_s in times_s:
                stem, thermal = f"flight{seed}_{time_s}", flight.shoot_tir(time_s)
                write_image(directory / name / f"rgb/{stem}.jpg", flight.shoot_rgb(time_s).pixels)
                write_image(directory / name / f"tir/{stem}.tiff", thermal.celsius)
                if name == "labelled":
                    write_image(directory / name / f"masks/{stem}.png", thermal.fire)
    flight.rig.save(directory / "labelled/rig.yaml")
    (directory / "photo.jpg").symlink_to("flight/rgb/flight11_3.jpg")
    (directory / "celsius.tiff").symlink_to("flight/tir/flight11_3.tiff")
    return directory


@pytest.fixture
def docs_workspace(simulated_files, tmp_path, monkeypatch):
    """Change to an empty directory with links to the input files."""
    for path in simulated_files.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def hardware_substitutes():
    """Map a flag, or a flag and its value, to a value that needs no hardware."""
    require_programs("gst-launch-1.0")
    with socket.socket(type=socket.SOCK_DGRAM) as ground_station:
        ground_station.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*ground_station.getsockname())
        yield {
            "--video": address,
            "--mavlink": f"udpout:{address}",
            "--rgb cam0": f"{TEST_PATTERN}framerate=10/1,width=640,height=360",
            "--tir cam1": f"{TEST_PATTERN}framerate=10/1,width=320,height=256,format=GRAY16_LE",
        }


def run_page_commands(page, substitutes):
    """Run the page's commands in order, and return their outputs by command line."""
    outputs = {}
    for argv in get_command_lines(page):
        if "--overwrite" in argv:
            continue  # test_install.py runs the README's first command in a new environment.
        arguments = [
            substitutes.get(flag) or substitutes.get(f"{flag} {value}", value)
            for flag, value in pairwise(argv)
        ]
        command_line = f"{shlex.join([argv[0], *arguments])} {EXTRA_ARGUMENTS.get(argv[0], '')}"
        outputs[" ".join(argv)] = run_command_line(command_line)
    return outputs


@pytest.mark.parametrize("page", ALL_PAGES, ids=format_page_id)
def test_documented_commands_parse(page):
    for argv in get_command_lines(page):
        command, arguments = resolve_command(argv)
        assert not command.make_context(argv[0], arguments).args, argv


@pytest.mark.parametrize("page", ALL_PAGES, ids=format_page_id)
def test_documented_flags_exist(page):
    all_flags = SCRIPT_FLAGS.union(*map(get_flags, COMMANDS.values()))
    for span in get_code_spans(page):
        flags = set(re.findall(r"(?<!\S)--[\w-]+", span))
        if span.startswith("--"):
            assert flags <= all_flags, span
        elif re.match(r"wf-\w", span):
            assert flags <= get_flags(resolve_command(span.split())[0]), span


@pytest.mark.parametrize("page", ALL_PAGES, ids=format_page_id)
def test_links_and_anchors_resolve(page):
    for link in get_links(page):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or anchor in get_anchors(target), link


def test_docs_pages_cited_in_source_exist():
    for directory in ("wildfire_edge", "benchmarks", "scripts", "jetson", "examples"):
        for path in (ROOT / directory).rglob("*"):
            if path.suffix in (".py", ".yaml", ".sh"):
                for cited_page in re.findall(r"docs/[\w/-]+\.md", path.read_text("utf-8")):
                    assert (ROOT / cited_page).exists(), path


def test_readme_links_every_page():
    assert {str(page.relative_to(ROOT)) for page in DOCS_PAGES} <= set(get_links(README))


def test_generated_reference_is_current():
    for path, expected in render_pages().items():
        assert path.read_text("utf-8") == expected, "Run: python -m scripts.generate_reference"


@pytest.mark.usefixtures("docs_workspace")
@pytest.mark.parametrize(
    "page", [page for page in DOCS_PAGES if get_code_blocks(page, "python")], ids=format_page_id
)
def test_python_blocks_run(page):
    """A page's blocks share one namespace. Image directories replace the cameras."""
    if page.name != "calibration.md":  # That page writes the rig file itself.
        Path("rig.yaml").symlink_to("labelled/rig.yaml")
    namespace = {}
    for code in get_code_blocks(page, "python"):
        exec(code.replace('"cam0", "cam1"', '"flight/rgb", "flight/tir"'), namespace)


@pytest.mark.usefixtures("docs_workspace")
def test_readme_commands_and_code_run(hardware_substitutes, capsys):
    outputs = run_page_commands(README, hardware_substitutes)
    assert "4 frames (" in outputs["wf-run --rgb cam0 --tir cam1"]
    (code,) = get_code_blocks(README, "python")
    exec(code, {})
    assert "FIRE" in capsys.readouterr().out


@pytest.mark.usefixtures("docs_workspace")
def test_tutorial_commands_run(hardware_substitutes, store, monkeypatch):
    # With a GPU, wf-doctor would report a missing engine before the step that builds one.
    monkeypatch.setattr(
        "wildfire_edge.doctor.inference.check_driver", lambda: [make_note("No GPU")]
    )
    outputs = run_page_commands(TUTORIAL, hardware_substitutes)
    text = TUTORIAL.read_text("utf-8")
    assert len(text.split()) < 3500
    for name in re.findall(r"`([\w/.]+\.(?:mp4|jsonl|png|yaml|geojson|html))`", text):
        assert Path(name).stat().st_size > 100, name
    assert "uncalibrated" in read_frame_log(Path("results"))[0]["flags"]
    assert "uncalibrated" not in read_frame_log(Path("aligned"))[0]["flags"]
    assert {path.name.split(".")[1] for path in store.glob("*/*.engine")} == {"fp16", "int8"}
    assert "Video: to 127.0.0.1" in [*outputs.values()][-1]
    assert Path("maps/map-0001.geojson").exists()
    assert Path("flights/flight-0002.mcap").exists()
