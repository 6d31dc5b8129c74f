//===- Files.h - The runtime's file formats, for the Python package -------===//

#pragma once

#include <nanobind/nanobind.h>

#include <stdexcept>

namespace weir::python {

/// Python sees this as `weir.Error`.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Adds checkpoints and `[ROOT=]PATH` to `module`, so that Python reads them by
/// the same code as the tools.
void bindFiles(nanobind::module_ &module);

} // namespace weir::python
