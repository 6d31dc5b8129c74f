#include "runtime/base/Status.h"

#include <exception>
#include <new>
#include <system_error>

namespace weir {

void Piece::appendTo(std::string &out) const {
  if (size < kUnsigned)
    out.append(text, size);
  else if (size == kSigned)
    out += std::to_string(static_cast<int64_t>(number));
  else
    out += std::to_string(number);
}

std::string concatPieces(std::initializer_list<Piece> pieces) {
  std::string text;
  for (const Piece &piece : pieces)
    piece.appendTo(text);
  return text;
}

Status::Status(ErrorCode code, std::string message)
    : error(new Error{code, std::move(message)}) {}

void Status::release(Error *error) noexcept {
  if (--error->owners == 0)
    delete error;
}

const std::string &Status::message() const {
  static const std::string empty;
  return error ? error->message : empty;
}

Status Status::withContext(std::string_view context) const {
  return ok() ? *this : makeError(code(), context, ": ", message());
}

Status makeErrorFromPieces(ErrorCode code,
                           std::initializer_list<Piece> pieces) {
  return {code, concatPieces(pieces)};
}

// This error is made ahead of time, since no memory may be left when it is
// needed.
static const Status kOutOfHostMemory(ErrorCode::OutOfMemory,
                                     "out of host memory");

Status currentException() noexcept {
  try {
    try {
      throw;
    } catch (const std::bad_alloc &) {
      return kOutOfHostMemory;
    } catch (const std::system_error &exception) {
      return makeError(ErrorCode::System, exception.what());
    } catch (const std::exception &exception) {
      return makeError(ErrorCode::Internal, exception.what());
    } catch (...) {
      return makeError(ErrorCode::Internal, "unknown exception");
    }
  } catch (...) {
    return kOutOfHostMemory;
  }
}

} // namespace weir
