"""Builds the op in the usual way, with PyTorch's own helpers."""

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

setup(
    ext_modules=[CppExtension("sample_torch_op._C", ["cube.cpp"], extra_compile_args=["-g0"])],
    cmdclass={"build_ext": BuildExtension},
)
