"""`help()` on each public name shows an example, which runs as written in an empty directory."""

import doctest

import matplotlib.pyplot as plt
import pytest

import lr_jax as lr

MODULES = {"": lr} | {
    f"{name}.": getattr(lr, name) for name in ("datasets", "losses", "metrics", "plots")
}
PUBLIC_CALLABLES = {
    prefix + name: value
    for prefix, module in MODULES.items()
    for name in module.__all__
    if callable(value := getattr(module, name))
}


@pytest.mark.parametrize("name", PUBLIC_CALLABLES)
def test_docstring_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    docstring = PUBLIC_CALLABLES[name].__doc__ or ""
    test = doctest.DocTestParser().get_doctest(docstring, {"__name__": "example"}, name, None, 0)
    assert test.examples, f"the docstring of {name} has no example"
    report = []
    failure_count, _ = doctest.DocTestRunner(verbose=False).run(test, out=report.append)
    plt.close("all")
    assert not failure_count, "".join(report)
