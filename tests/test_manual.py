"""The README and the guides work as they are written."""

import re

import pytest
from harness import PROJECT
from manual import blocks, follow, write_files
from pipeline_harness import WITH_COMPONENTS, with_kfp

PAGES = [PROJECT / "README.md", PROJECT / "ARCHITECTURE.md", *PROJECT.glob("docs/**/*.md")]


@pytest.fixture
def reader(proa, serving):
    """With no settings, and with the tuning guide's script."""
    (proa.home / "proa.toml").unlink()
    with_kfp(proa)
    write_files(proa, "docs/guides/tuning.md")
    return proa


@pytest.mark.slow
def test_the_readme(reader):
    (reader.work / "examples").symlink_to(PROJECT / "examples")
    printed = follow(reader, "README.md")
    assert len(re.findall(r"^prediction +(\d), for an image of a \1$", printed, re.M)) == 2
    assert "pvc://quickstart-data" in printed and "loss=" in printed


def test_the_tuning_guide(reader):
    assert "Best values" in follow(reader, "docs/guides/tuning.md")
    assert len(reader.lines("trials.csv")) == 5


def test_the_pipelines_guide(reader):
    printed = follow(reader, "docs/guides/pipelines.md", **WITH_COMPONENTS)
    assert re.search(r"^Data: +train\.py", printed, re.M) and "/v1/predict" in printed


def test_the_serving_guide(reader):
    printed = follow(reader, "docs/guides/serving.md")
    assert printed.replace(" ", "").count('{"predictions":[0]}') == 2
    assert reader.lines("scored.csv")[1].endswith(",0")


def test_the_scheduling_guide(proa):
    proa.home = proa.work / "one-core"
    proa.env["PROA_HOME"] = str(proa.home)
    assert re.search("Insufficient cpu.*job/first", follow(proa, "docs/guides/scheduling.md"), re.S)


def test_housekeeping(proa):
    proa("tune", "--minimize", "loss", "-p", "x=1", "--", "echo", "loss={x}")
    assert "restored" in follow(proa, "docs/housekeeping.md")


def test_only_installing_is_left_out():
    for page in PROJECT / "README.md", *PROJECT.glob("docs/guides/*.md"):
        for name, language, text in blocks(page):
            if language != "sh" and not name:
                starts = set(re.findall(r"^(\S+)", text, re.M))
                assert starts <= {"pip", "cargo", "docker", "helm", "scripts/test"}, page


def test_every_link_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)$", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                page,
                path,
                anchor,
            )


def test_every_command_is_in_the_reference(proa):
    for words, page in ([], "commands"), (["model"], "serving"):
        listed = proa(*words, "--help").stdout.partition("Commands:")[2].partition("Options:")[0]
        text = (PROJECT / f"docs/{page}.md").read_text()
        for command in set(re.findall(r"^  (\S+)", listed, re.M)) - {"help"}:
            assert re.search(rf"`(proa )?{command}\b", text), command
