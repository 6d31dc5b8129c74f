//===- StatusMatchers.h - Checks on Status and Result ---------------------===//

#pragma once

#include "runtime/base/Status.h"

#include <gmock/gmock.h>

#include <stdexcept>

namespace weir {

inline void PrintTo(const Status &status, std::ostream *out) {
  *out << (status.ok() ? "success" : status.message());
}
template <typename T>
void PrintTo(const Result<T> &result, std::ostream *out) {
  PrintTo(result.status(), out);
}

inline Status statusOf(const Status &status) { return status; }
template <typename T>
Status statusOf(const Result<T> &result) {
  return result.status();
}

/// Matches an error with this code, whose message contains this text.
// NOLINTNEXTLINE(readability-identifier-naming,performance-unnecessary-value-param)
MATCHER_P2(FailsWith, code, text, "") {
  Status status = statusOf(arg);
  return !status.ok() && status.code() == code &&
         status.message().find(text) != std::string::npos;
}

/// Ends the test, with the error's message, unless the step succeeded.
inline void must(const Status &status) {
  if (!status.ok())
    throw std::runtime_error(status.message());
}
template <typename T>
T must(Result<T> result) {
  must(result.status());
  return *std::move(result);
}

} // namespace weir
