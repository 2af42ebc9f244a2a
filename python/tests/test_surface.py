"""The public names: their docstrings, their keywords and their results."""

import doctest
import inspect
import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest
from planned import PROFILE

import batchfit
from batchfit import _core
from batchfit._bridge import options as _options

EXPORTS = {name: getattr(batchfit, name) for name in batchfit.__all__}


def own_members(kind):
    """With those of its private bases."""
    bases = [base for base in reversed(kind.__mro__) if base.__module__.startswith("batchfit")]
    names = {name for base in bases for name in vars(base) if not name.startswith("_")}
    return {name: getattr(kind, name) for name in sorted(names)}


def fields(kind):
    return {name: form for name, form in inspect.get_annotations(kind).items() if not name.startswith("_")}


def keywords(function):
    """What `**options` stands for."""
    options = inspect.signature(function).parameters.get("options")
    return sorted(getattr(_options, options.annotation[len("Unpack[") : -1]).__optional_keys__) if options else []


def documented():
    for name, item in EXPORTS.items():
        if callable(item):
            yield name, item
        if inspect.isclass(item):
            methods = {member: value for member, value in own_members(item).items() if member not in fields(item)}
            yield from ((f"{name}.{member}", value) for member, value in methods.items())


def test_every_public_name_is_exported():
    assert {name for name in vars(batchfit) if not name.startswith("_")} == set(EXPORTS) - {"__version__"}


def test_each_docstring_names_every_parameter_and_field():
    for name, item in documented():
        assert item.__doc__, name
        takes_arguments = callable(item) and not (inspect.isclass(item) and issubclass(item, Exception))
        words = set(inspect.signature(item).parameters) - {"self"} if takes_arguments else set()
        words |= set(fields(item)) if inspect.isclass(item) else set()
        assert not words - set(re.findall(r"\w+", item.__doc__)), name


# Not --doctest-modules, which would import the source folder in place of the installed wheel.
@pytest.mark.parametrize("name", [name for name, item in documented() if ">>>" in (item.__doc__ or "")])
def test_example(name):
    example = doctest.DocTestParser().get_doctest(dict(documented())[name].__doc__, {}, name, None, 0)
    assert doctest.DocTestRunner(verbose=False).run(example).failed == 0


@pytest.mark.parametrize(
    ("command", "functions"),
    [
        ("find", "find find_command fit_lightning fit_trainer fit_training_arguments"),
        ("estimate", "estimate"),
        ("tune", "tune"),
        ("profile", "profile"),
        ("plan", "plan plan_stream plan_trainer"),
        ("resolve", "resolve resolve_file"),
    ],
)
def test_keywords_are_the_commands_flags_and_no_others_are_taken(command, functions):
    usage = subprocess.check_output([sys.executable, "-m", "batchfit", command, "--help"], encoding="utf-8")
    flags = {flag.replace("-", "_") for flag in re.findall(r"^ +--([\w-]+)", usage, re.MULTILINE)}
    # A command hides the settings of a run that it refuses.
    flags |= {flag.removeprefix("no_") for flag in flags} | set(_core.RUN_SETTINGS)
    for function in map(EXPORTS.get, functions.split()):
        assert not set(keywords(function)) - flags
        parameters = inspect.signature(function).parameters.values()
        required = [None for each in parameters if each.default is each.empty and each.name != "options"]
        with pytest.raises(batchfit.UsageError, match="`help` is no keyword"):
            function(*required, help=True)


def test_every_setting_of_a_run_is_a_keyword_of_each_function_that_takes_a_run():
    assert _options.RunOptions.__optional_keys__ | {"optimizer"} == set(_core.RUN_SETTINGS)
    for function in (
        batchfit.find,
        batchfit.estimate,
        batchfit.tune,
        batchfit.profile,
        batchfit.plan,
        batchfit.resolve,
    ):
        assert set(_core.RUN_SETTINGS) <= {*keywords(function), *inspect.signature(function).parameters}


def test_text_stays_text_in_every_keyword():
    import torch

    assert batchfit.estimate("gpt2", report="torch.html", precision=torch.bfloat16).precision == "bf16"
    assert [path.name for path in Path().glob("*html")] == ["torch.html"]


def test_results_have_the_keys_of_their_json_and_are_read_only():
    Path("run.toml").write_text('batch = "auto"')
    config = batchfit.resolve_file("run.toml", key="batch", model="gpt2", gpu="t4")
    report = batchfit.find_command([sys.executable, "-c", "print({batch})"], memory="1GiB", require=2, ok_pattern="2")
    summary, profile = batchfit.plan([3, 4], max_tokens=8).summary(), batchfit.Profile.load(PROFILE)
    tuning = batchfit.tune("llama-3.1-8b", gpu="4090", batch=8)
    tuned = (tuning, tuning.remedies[0], tuning.remedies[0].option)
    for result in (
        config,
        config.training,
        config.training.estimate,
        report,
        report.trials[0],
        summary,
        profile,
        *tuned,
    ):
        # Only `estimate` itself can check an estimate.
        assert set(result) - {"schema"} == set(fields(type(result))) - {"check"}
        assert result.to_dict() == json.loads(json.dumps(dict(result))) == pickle.loads(pickle.dumps(result))
        result.to_dict().clear()
        assert len(result) > 0
        with pytest.raises(AttributeError, match="read-only"):
            result.warnings = []
        with pytest.raises(TypeError):
            type(result)()
