"""Build the kernels for other systems, and test them where there is an emulator: python .ci/platforms.py SYSTEM...

Needs Linux on x86-64, ziglang, and micromamba, which fetches each system's Python. Testing `linux-arm` needs Debian's
qemu-user and libc6-arm64-cross, and `windows` is tested only with --wine.

`wasm` needs only ziglang. It fails unless the WebAssembly that exports embed is what today's C compiles to, and with
--update it rebuilds that file.
"""

import argparse
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import NamedTuple

PYTHON_VERSION = "3.12"
WASM = Path("charlm/jobs/exporting/core.wasm")


class System(NamedTuple):
    zig_target: str
    conda_platform: str
    headers: str = f"include/python{PYTHON_VERSION}"
    extension: str = "_kernels.abi3.so"
    wheel_platforms: tuple[str, ...] = ()
    conda_libraries: tuple[str, ...] = ()


SYSTEMS = {
    "macos": System("aarch64-macos", "osx-arm64"),
    "linux-arm": System(
        "aarch64-linux-gnu",
        "linux-aarch64",
        wheel_platforms=("manylinux_2_28_aarch64", "manylinux2014_aarch64"),
        conda_libraries=("libstdcxx",),
    ),
    "windows": System("x86_64-windows-gnu", "win-64", "include", "_kernels.pyd", ("win_amd64",)),
}


def run(*command: object, **options: object) -> None:
    # Under Wine, Python can open its standard streams only if they are pipes.
    done = subprocess.run(
        list(map(str, command)), input=b"", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
    )
    print(done.stdout.decode(errors="replace"), end="", flush=True)
    if done.returncode:
        sys.exit(f"Failed: {' '.join(map(str, command))}")


def build(system: System, python: Path, copy: Path, to_run: bool) -> None:
    create = ("micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix", python)
    packages = f"python={PYTHON_VERSION}", *(system.conda_libraries if to_run else ["--no-deps"])
    # With a cache of its own, it can run beside another.
    own_cache = os.environ | {"CONDA_PKGS_DIRS": str(python.parent / "packages")}
    run(*create, "--platform", system.conda_platform, *packages, env=own_cache)
    for folder in ("charlm", "tests"):
        shutil.copytree(folder, copy / folder, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    shutil.copy("pyproject.toml", copy)
    zig_command = runpy.run_path("setup.py")["zig_command"]
    output = copy / "charlm/layers" / system.extension
    run(*zig_command(system.zig_target, python / system.headers, output), "-Wall", "-Werror")


def test(system: System, interpreter: list[object], copy: Path, environment: dict[str, str]) -> None:
    """Run those tests of the layers that need neither torch nor a second process."""
    dependencies = tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]
    wanted = [each for each in dependencies if not re.match("torch|outlines|sacrebleu", each)]
    platforms = [f"--platform={platform}" for platform in system.wheel_platforms]
    install = (sys.executable, "-m", "pip", "install", "-qq", "--no-compile", "--no-warn-conflicts")
    install += ("--only-binary=:all:",)
    run(*install, f"--python-version={PYTHON_VERSION}", *platforms, "--target", copy, "pytest", "colorama", *wanted)

    unfit = re.compile(r"import torch|charlm\.training|charlm\.train\b|\btrained\b|subprocess")
    files = [path for path in sorted(Path("tests/layers").rglob("test_*.py")) if not unfit.search(path.read_text())]
    print(*files, flush=True)
    options = {"cwd": copy, "env": os.environ | environment}
    run(*interpreter, "-c", "import charlm.layers._kernels as kernels; print(kernels.paths())", **options)
    run(*interpreter, "-m", "pytest", "-q", "-k", "not numpy", *files, **options)


def build_wasm(update: bool) -> None:
    sources = WASM.with_suffix(".c"), "charlm/layers/csrc/counts_sort.c"
    target = (
        "-target",
        "wasm32-wasi",
        "-mcpu=mvp+simd128+bulk_memory+sign_ext+nontrapping_fptoint",
        "-mexec-model=reactor",
    )
    flags = "-std=gnu11", "-O2", "-s", "-Wall", "-Werror", "-Wno-unused-function", "-Wl,-z,stack-size=1048576"
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, WASM.name)
        run(sys.executable, "-m", "ziglang", "cc", *target, *flags, "-Icharlm", *sources, "-o", built)
        if update:
            WASM.write_bytes(built.read_bytes())
        elif WASM.read_bytes() != built.read_bytes():
            sys.exit(f"{WASM} is out of date. Run: python .ci/platforms.py wasm --update")
    print(f"{WASM} is up to date, at {WASM.stat().st_size:,} bytes.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("systems", nargs="+", choices=[*SYSTEMS, "wasm"])
    parser.add_argument("--wine", action="store_true", help="run the Windows kernels under Wine")
    parser.add_argument("--update", action="store_true", help=f"rebuild {WASM}")
    arguments = parser.parse_args()
    os.chdir(Path(__file__).parent.parent)
    for name in arguments.systems:
        if name == "wasm":
            build_wasm(arguments.update)
            continue
        with tempfile.TemporaryDirectory() as folder:
            system, python, copy = SYSTEMS[name], Path(folder, "python"), Path(folder, "copy")
            build(system, python, copy, to_run=name == "linux-arm" or arguments.wine)
            print(f"Built the kernels for {system.zig_target}.", flush=True)
            if name == "linux-arm":
                emulator = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", "cortex-a72"]
                interpreter = [*emulator, "-E", f"LD_LIBRARY_PATH={python}/lib", python / f"bin/python{PYTHON_VERSION}"]
                test(system, interpreter, copy, {"PYTHONPATH": ""})
            if name == "windows" and arguments.wine:
                wine = {"PYTHONPATH": "", "WINEPREFIX": f"{folder}/wine", "WINEDEBUG": "-all"}
                wine["WINEDLLOVERRIDES"] = "ucrtbase=n,b"  # NumPy needs functions that Wine's own C library lacks
                (python / "DLLs/_wmi.pyd").unlink()  # it crashes Wine, and Python does without
                test(system, ["wine", python / "python.exe"], copy, wine)
                run("wineserver", "--wait", env=os.environ | wine)


if __name__ == "__main__":
    main()
