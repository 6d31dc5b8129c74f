//===- Status.h - How the runtime reports failure -------------------------===//
// The runtime returns errors and throws nothing of its own. This header also
// compiles without exceptions.

#pragma once

#include <atomic>
#include <cassert>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace weir {

/// Shared ownership. Any thread may drop the last reference.
template <typename T>
using Ref = std::shared_ptr<T>;

/// One part of a message: a view of text, or an integer in decimal.
class Piece {
public:
  Piece(std::string_view text) : text(text.data()), size(text.size()) {}
  Piece(const std::string &text) : Piece(std::string_view(text)) {}
  Piece(const char *text) : Piece(std::string_view(text)) {}
  template <std::integral T>
    requires(!std::same_as<T, char>)
  Piece(T value)
      : number(value), size(std::is_signed_v<T> ? kSigned : kUnsigned) {}

  void appendTo(std::string &out) const;

private:
  /// Sizes that no text has. A piece is two words, since building the pieces of
  /// messages is much of the runtime's code.
  static constexpr size_t kSigned = SIZE_MAX, kUnsigned = SIZE_MAX - 1;

  union {
    const char *text;
    uint64_t number;
  };
  size_t size;
};

std::string concatPieces(std::initializer_list<Piece> pieces);

/// Joins strings and integers, as in `concat("device ", 2)`.
template <typename... Parts>
std::string concat(const Parts &...parts) {
  return concatPieces({Piece(parts)...});
}

enum class ErrorCode : uint8_t {
  /// The caller, or a file that it named, asked for something wrong.
  InvalidArgument = 1,
  /// A file or a name does not exist.
  NotFound,
  /// A driver or its hardware is missing.
  Unavailable,
  /// The request is well-formed, but this build or device cannot serve it.
  Unsupported,
  OutOfMemory,
  /// A file is damaged, or is not of the format that it should have.
  Damaged,
  /// The operating system refused a request.
  System,
  Timeout,
  Cancelled,
  /// A bug in Weir.
  Internal,
};

#if __has_cpp_attribute(clang::trivial_abi)
#define WEIR_IN_REGISTER clang::trivial_abi
#else
#define WEIR_IN_REGISTER
#endif

/// Success, or an error's code and message. Immutable, and cheap to copy. It is
/// one pointer, returned in a register, since most functions return one.
class [[nodiscard, WEIR_IN_REGISTER]] Status {
public:
  Status() = default;
  Status(ErrorCode code, std::string message);
  Status(const Status &other) noexcept : error(other.error) {
    if (error)
      ++error->owners;
  }
  Status(Status &&other) noexcept
      : error(std::exchange(other.error, nullptr)) {}
  Status &operator=(Status other) noexcept {
    std::swap(error, other.error);
    return *this;
  }
  [[gnu::always_inline]] ~Status() {
    if (error)
      release(error);
  }

  bool ok() const { return !error; }
  /// Valid only for an error.
  ErrorCode code() const { return error->code; }
  /// Empty for success.
  const std::string &message() const;
  /// The same error, as "`context`: message". Success stays success.
  Status withContext(std::string_view context) const;

private:
  struct Error {
    ErrorCode code;
    std::string message;
    std::atomic<size_t> owners = 1;
  };
  static void release(Error *error) noexcept;

  Error *error = nullptr;
};

[[gnu::cold]] Status makeErrorFromPieces(ErrorCode code,
                                         std::initializer_list<Piece> pieces);

/// An error whose message is `concat(parts...)`.
template <typename... Parts>
Status makeError(ErrorCode code, const Parts &...parts) {
  return makeErrorFromPieces(code, {Piece(parts)...});
}

/// Describes the exception being handled. Call it only in a `catch` block.
[[gnu::cold]] Status currentException() noexcept;

/// A value, or the error that took its place.
template <typename T>
class [[nodiscard]] Result {
public:
  template <std::convertible_to<T> U = T>
  Result(U &&value) : value(std::in_place, std::forward<U>(value)) {}
  Result(Status error) : error(std::move(error)) { assert(!this->error.ok()); }

  bool ok() const { return error.ok(); }
  const Status &status() const { return error; }

  // The accessors are valid only for a result that is `ok()`.
  T &operator*() & { return *value; }
  const T &operator*() const & { return *value; }
  T &&operator*() && { return *std::move(value); }
  T *operator->() { return &*value; }
  const T *operator->() const { return &*value; }

private:
  std::optional<T> value;
  Status error;
};

} // namespace weir

/// Returns from the enclosing function if the Status is an error.
#define WEIR_TRY(...)                                                          \
  do {                                                                         \
    if (::weir::Status weirStatus = (__VA_ARGS__); !weirStatus.ok())           \
      return weirStatus;                                                       \
  } while (false)

/// Unwraps a Result, as in `WEIR_ASSIGN(int x, parse(text));`, or returns its
/// error from the enclosing function. The macro expands to several statements.
#define WEIR_ASSIGN(target, ...)                                               \
  WEIR_ASSIGN_VIA(WEIR_PASTE(weirResult, __LINE__), target, __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define WEIR_ASSIGN_VIA(result, target, ...)                                   \
  auto result = (__VA_ARGS__);                                                 \
  if (!result.ok())                                                            \
    return result.status();                                                    \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define WEIR_PASTE(a, b) WEIR_PASTE_EXPANDED(a, b)
#define WEIR_PASTE_EXPANDED(a, b) a##b
