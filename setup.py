"""Builds the compiled kernels. Everything else about the package is in pyproject.toml."""

import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

SOURCE = Path("charlm/layers/csrc")
SOURCES = sorted(path.as_posix() for path in SOURCE.glob("*.c"))
# No -ffast-math: NaN must propagate, and the exponential relies on exact rounding.
FLAGS = ["-std=gnu11", "-O2", "-ffp-contract=fast", "-fvisibility=hidden"]
# One build serves every Python from 3.11, but a free-threaded one has no stable interface.
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
FLAGS.append("-DPy_GIL_DISABLED=1" if FREE_THREADED else "-DPy_LIMITED_API=0x030B0000")
WINDOWS_TARGETS = {"win-amd64": "x86_64-windows-gnu", "win-arm64": "aarch64-windows-gnu"}


def zig_command(target: str, headers: Path, output: Path) -> list[str]:
    """The command that builds the extension for `target`, with the Python headers of that system."""
    command = [sys.executable, "-m", "ziglang", "cc", "-target", target, *FLAGS, "-shared", "-s", f"-I{headers}"]
    if "windows" in target:
        library = f"python3{sys.version_info.minor}t" if FREE_THREADED else "python3"
        command += ["-DMS_WIN64=", str(headers.parent / "libs" / f"{library}.lib")]
    if "macos" in target:
        command += ["-undefined", "dynamic_lookup"]
    return [*command, *SOURCES, "-o", str(output)]


class BuildKernels(build_ext):
    """On Windows the compiler is Zig's Clang, from PyPI: most people have none, and Microsoft's lacks vector types."""

    def build_extension(self, extension: Extension) -> None:
        target = WINDOWS_TARGETS.get(sysconfig.get_platform())
        if target is None:
            super().build_extension(extension)
            return
        output = Path(self.get_ext_fullpath(extension.name))
        # The linker leaves other files beside its output.
        built = Path(self.build_temp, output.name)
        for folder in (output.parent, built.parent):
            folder.mkdir(parents=True, exist_ok=True)
        if subprocess.run(zig_command(target, Path(sysconfig.get_path("include")), built)).returncode:
            raise CompileError("Zig could not build the kernels")
        self.copy_file(str(built), str(output))


if __name__ == "__main__":
    kernels = Extension(
        "charlm.layers._kernels",
        sources=SOURCES,
        depends=sorted(path.as_posix() for path in SOURCE.glob("*.h")),
        extra_compile_args=[*FLAGS, "-pthread"],
        extra_link_args=["-pthread"],
        libraries=["m"],
        py_limited_api=not FREE_THREADED,
        optional=True,  # with no compiler, charlm runs on NumPy and torch
    )
    setup(
        ext_modules=[kernels],
        cmdclass={"build_ext": BuildKernels},
        options={} if FREE_THREADED else {"bdist_wheel": {"py_limited_api": "cp311"}},
    )
