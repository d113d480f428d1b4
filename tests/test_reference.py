"""The reference lists every public name, each docstring is whole, and each example gives what it shows."""

import doctest
import inspect
import pkgutil
import re
import runpy
from pathlib import Path

import pytest
import yaml

import tpp_jax

DOCS = Path(__file__).parents[1] / "docs"
PAGES = sorted(DOCS.glob("reference/api/*.md"))
ENTRIES = {
    name: (yaml.safe_load(options or "{}")).get("members")
    for page in PAGES
    for name, options in re.findall(
        r"^::: (\S+)(?:\n +options: (.*))?", page.read_text("utf-8"), re.MULTILINE
    )
}


def documented(thing, members):
    """A function; or a module's or a class's own, after the class itself."""
    if inspect.ismodule(thing):
        # A function comes before the class of what it returns, whose examples go on from its own.
        for name in sorted(thing.__all__, key=lambda name: name[0].isupper()):
            yield from documented(getattr(thing, name), None)
    elif inspect.isclass(thing):
        yield thing
        for name in vars(thing) if members is None else members:
            if inspect.isroutine(getattr(thing, name)) and name[0] != "_" and name != "nodes":
                yield getattr(thing, name)
    else:
        yield thing


def everything():
    """The methods of `extend` are a contract to fill, whose examples are on a page of their own."""
    for name, members in ENTRIES.items():
        if name != "tpp_jax.extend":
            yield from documented(pkgutil.resolve_name(name), members)


def test_every_public_function_is_listed_with_its_arguments_its_result_and_an_example():
    assert {f"tpp_jax.{name}" for name in tpp_jax.__all__} <= set(ENTRIES)
    functions = [thing for thing in everything() if inspect.isroutine(thing)]
    assert len(functions) > 40
    for function in functions:
        text, signature = inspect.getdoc(function), inspect.signature(function)
        described = re.findall(r"^    \**(\w+): ", text.partition("Returns:")[0], re.MULTILINE)
        assert described == [name for name in signature.parameters if name != "self"], function
        assert ("Returns:" in text) == (signature.return_annotation is not None), function
        assert ">>> " in text, function


@pytest.mark.filterwarnings("ignore::tpp_jax.InputWarning")
@pytest.mark.slow
def test_the_examples_give_what_they_show(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, runner, said = {}, doctest.DocTestRunner(verbose=False), []
    exec(
        re.search(r"```python\n(.*?)```", PAGES[0].with_name("index.md").read_text("utf-8"), re.DOTALL)[1],
        names,
    )
    for thing in everything():
        test = doctest.DocTestParser().get_doctest(
            inspect.getdoc(thing) or "", names, thing.__name__, None, 0
        )
        runner.run(test, out=said.append, clear_globs=False)
        names = test.globs
    assert runner.tries > 50 and not runner.failures, "".join(said)


def test_every_formula_is_mapped_to_code_that_exists():
    page = (DOCS / "explanation/concepts.md").read_text("utf-8")
    places = re.findall(r"`((?:process|models|training|evaluation)\.[\w.]+)` \|$", page, re.MULTILINE)
    assert len(places) == 14 and all(pkgutil.resolve_name(f"tpp_jax.{place}") for place in places)


def test_the_pages_of_settings_and_commands_are_what_the_code_gives():
    for path, text in runpy.run_path(str(DOCS / "generate.py"))["pages"]().items():
        assert path.read_text("utf-8") == text, "Run python docs/generate.py"
