"""Starts the `informer-fast` command without torch, which `--help` and `inspect` do not need.

`import informer_fast` loads torch, to register the operator for exported programs. So the package
is entered here with its `__init__` put off until one of the names that it defines is asked for.
"""

import sys
from importlib.util import find_spec, module_from_spec
from typing import Any


def main() -> int:
    if "informer_fast" not in sys.modules:
        _enter_package()
    from informer_fast.cli import main

    return main()


def _enter_package() -> None:
    spec = find_spec("informer_fast")
    assert spec is not None
    package = sys.modules[spec.name] = module_from_spec(spec)

    def initialise(name: str) -> Any:
        assert spec.loader is not None
        del vars(package)["__getattr__"]
        spec.loader.exec_module(package)
        return getattr(package, name)

    vars(package)["__getattr__"] = initialise


if __name__ == "__main__":
    sys.exit(main())
