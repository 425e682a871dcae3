"""Builds the compiled scan. Everything else about the package is in pyproject.toml."""

from pathlib import Path

from setuptools import Extension, setup

SOURCE = Path("charlm/layers/csrc")

setup(
    ext_modules=[
        Extension(
            "charlm.layers._kernels",
            sources=sorted(map(str, SOURCE.glob("*.c"))),
            depends=sorted(map(str, SOURCE.glob("*.h"))),
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            # No -ffast-math: NaN must propagate, and the exponential relies on exact rounding.
            extra_compile_args=["-std=gnu11", "-O2", "-ffp-contract=fast", "-fvisibility=hidden", "-pthread"],
            extra_link_args=["-pthread"],
            libraries=["m"],
            py_limited_api=True,
            optional=True,  # with no compiler, charlm runs on NumPy and torch
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
