"""Run every experiment, or the named ones, and save their figures."""

import argparse
import importlib
import inspect
import pkgutil
import time
from pathlib import Path
from types import ModuleType


def discover_experiments() -> dict[str, ModuleType]:
    """Return the modules of this package that define `main(output_directory)`."""
    module_infos = pkgutil.iter_modules([str(Path(__file__).parent)])
    names = [
        module.name for module in module_infos if not (module.ispkg or module.name.startswith("_"))
    ]
    modules = {name: importlib.import_module(f"experiments.{name}") for name in names}
    return {
        name: module
        for name, module in modules.items()
        if hasattr(module, "main")
        and "output_directory" in inspect.signature(module.main).parameters
    }


def main(arguments: list[str] | None = None) -> None:
    experiments = discover_experiments()
    parser = argparse.ArgumentParser("python -m experiments", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(experiments))
    parser.add_argument("--figures", type=Path, default="figures", help="the output directory")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in experiments]:
        parser.error(f"no experiment {unknown[0]!r}; there are {', '.join(experiments)}")
    try:
        options.figures.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot create the output directory: {error}")
    names, start = options.names or list(experiments), time.perf_counter()
    for number, name in enumerate(names, 1):
        title = (experiments[name].__doc__ or "").partition("\n")[0]
        print(f"\n[{number}/{len(names)}] {name}: {title}\n", flush=True)
        experiments[name].main(options.figures)
    seconds = time.perf_counter() - start
    print(f"\nDone in {seconds:.0f} s. The figures are in {options.figures.resolve()}")


if __name__ == "__main__":
    main()
