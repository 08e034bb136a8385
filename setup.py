"""Builds the native kernels with CMake. None is required: a module that cannot be built leaves a
`.skipped` note in its place, which the package shows when that backend is wanted.

INFORMER_FAST_MODULES names the modules to try (default "cpu,cuda"), and CUDAARCHS the GPUs.
"""

import os
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent.resolve()
MODULES = ("cpu", "cuda")


class BuildWithCMake(build_ext):
    def build_extension(self, extension: Extension) -> None:
        module = extension.name.rpartition("._")[2]
        library = Path(self.get_ext_fullpath(extension.name)).resolve()
        library.parent.mkdir(parents=True, exist_ok=True)
        note = library.with_name(f"_{module}.skipped")
        note.unlink(missing_ok=True)
        if failure := self.run_cmake(module, library.parent):
            self.warn(f"the {module} kernels were not built: {failure}")
            library.unlink(missing_ok=True)
            note.write_text(failure, encoding="utf-8")

    def run_cmake(self, module: str, output: Path) -> str | None:
        """Returns why the module was not built, if it was not."""
        if module not in os.environ.get("INFORMER_FAST_MODULES", ",".join(MODULES)).split(","):
            return "INFORMER_FAST_MODULES left it out of the installation"
        tree = Path(self.build_temp).resolve() / module
        configure = [
            *("cmake", "--fresh", "-S", ROOT, "-B", tree, "-G", "Ninja"),
            "-DCMAKE_BUILD_TYPE=Release",
            f"-DINFORMER_MODULE={module}",
            f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={output}",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
        ]
        for command in (configure, ["cmake", "--build", tree]):
            result = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if result.returncode:
                log = result.stderr.strip() or result.stdout.strip()
                return f"the build failed at installation:\n{log[-2000:]}"
        return None

    def copy_extensions_to_source(self) -> None:
        """In-place builds replace both the library and the note, so that neither goes stale."""
        for extension in self.extensions:
            library = Path(self.get_ext_filename(extension.name))
            for path in (library, library.with_name(library.name.split(".")[0] + ".skipped")):
                (ROOT / path).unlink(missing_ok=True)
                if (self.build_lib / path).exists():
                    self.copy_file(self.build_lib / path, ROOT / path)


setup(
    ext_modules=[
        Extension(f"informer_fast.kernels._{module}", [], optional=True) for module in MODULES
    ],
    cmdclass={"build_ext": BuildWithCMake},
)
