#include <Python.h>

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>
#include <torch/library.h>

namespace {

// Made of PyTorch's own ops, so autograd knows its gradient.
at::Tensor cube(const at::Tensor& x) { return x.mul(x).mul(x); }

// With a libc10 of its own, this would never notice torch.no_grad().
bool records_gradients() { return c10::GradMode::is_enabled(); }

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, nullptr};

}  // namespace

TORCH_LIBRARY(sample, library) {
  library.def("cube(Tensor x) -> Tensor", cube);
  library.def("records_gradients() -> bool", records_gradients);
}

PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&definition); }
