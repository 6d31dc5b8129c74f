//===- Topology.cpp - Fuzzes the reader of topology files -----------------===//

#include "runtime/topology/Topology.h"

#include "tests/fuzz/Fuzzer.h"

/// What is accepted must also survive being written and read again.
void weir::fuzz::tryInput(std::string_view input) {
  auto read = topology::Topology::fromJson(input);
  if (!read.ok())
    return;
  std::string written = read->toJson();
  auto again = topology::Topology::fromJson(written);
  if (!again.ok() || again->toJson() != written)
    std::abort();
}
