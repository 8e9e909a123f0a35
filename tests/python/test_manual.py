"""The README and docs/: examples run, links resolve, and the reference matches the package."""

import inspect
import re

import pytest

import weightbox as wb
from manual import FENCE, PAGES, PAGES_WITH_PEERS, ROOT, examples, run_examples

REFERENCE = (ROOT / "docs/python.md").read_text()
PUBLIC = {name: getattr(module, name) for module in (wb, wb.operations) for name in module.__all__}
VARIABLES = {
    "Model": "m.",
    "Calibration": "m.",
    "Tensor": "t.",
    "Writer": "w.",
    "Lineage": "lin.",
    "Record": "r.",
    "Adapter": "a.",
}


@pytest.mark.filterwarnings("ignore:P64 has no place")  # as its page says
@pytest.mark.parametrize("page", [p for p in PAGES if examples(p) and p not in PAGES_WITH_PEERS])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page)


def prose(path):
    return FENCE.sub("", path.read_text())


def anchors(path):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_the_links_resolve(page):
    is_checkout = (ROOT / "python").exists()  # a wheel is tested from a copy of part of the tree
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(ROOT / page)):
        name, _, anchor = link.partition("#")
        target = ((ROOT / page).parent / name).resolve() if name else ROOT / page
        if is_checkout or (ROOT / target.relative_to(ROOT).parts[0]).exists():
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_readme_links_to_every_page():
    readme = prose(ROOT / "README.md")
    assert [page for page in PAGES[1:] if f"({page})" not in readme] == []


def spelled(name, thing):
    """A pattern for it in the reference: a function has its signature, without the types."""
    if not callable(thing):
        return rf"{name}`"
    signature = inspect.signature(thing)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    shown = inspect.Signature([p for p in bare if p.name != "self"])
    return re.escape(f"{name}{shown}`".replace("'", '"'))


def members(cls):
    """The public ones, apart from those that Python's own classes give it."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("weightbox")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    return {name: getattr(cls, name, None) for name in names if not name.startswith("_")}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_reference_has_each_name_with_its_signature(name):
    thing = PUBLIC[name]
    is_class = inspect.isclass(thing)
    is_operation = is_class and name in wb.operations.__all__
    is_called = inspect.isfunction(thing) or is_operation or name in ("Lineage", "Writer")
    assert re.search(r"`(wb\.)?" + spelled(name, thing if is_called else None), REFERENCE)
    if is_class and not is_operation:
        owner = VARIABLES.get(name, "")
        text = REFERENCE if owner else re.search(rf"^\| `{name}` \|.*", REFERENCE, re.MULTILINE)[0]
        for member, value in members(thing).items():
            assert re.search(rf"`({owner}|wb\.{name}\.){spelled(member, value)}", text), member
