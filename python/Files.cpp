#include "python/Files.h"

#include "runtime/io/NamedPath.h"
#include "runtime/io/Safetensors.h"
#include "runtime/tools/common/Overwrites.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;

namespace weir::python {
namespace {

using io::Checkpoint;
using Path = std::filesystem::path;

/// A path or a key need not be UTF-8. Other bytes become lone surrogates, as in
/// `os.fsdecode`.
nb::object toStr(const std::string &text) {
  return nb::steal(
      PyUnicode_DecodeUTF8(text.data(), text.size(), "surrogateescape"));
}

nb::dict toDict(const Checkpoint::StringMap &map) {
  nb::dict dict;
  for (const auto &[key, value] : map)
    dict[toStr(key)] = toStr(value);
  return dict;
}

[[noreturn]] void throwError(const Status &status) {
  // An exception's message must be UTF-8, and this one may hold any path.
  const std::string &message = status.message();
  throw Error(nb::cast<std::string>(nb::steal(
      PyUnicode_DecodeUTF8(message.data(), message.size(), "replace"))));
}

template <typename T>
T valueOrThrow(Result<T> result) {
  if (!result.ok())
    throwError(result.status());
  return *std::move(result);
}

void checkOutput(const std::string &role, const Path &output,
                 const std::vector<Path> &checkpoints) {
  OverwriteCheck files;
  for (const Path &checkpoint : checkpoints)
    files.addWeights(checkpoint);
  if (Status status = files.addOutput(role, output); !status.ok())
    throwError(status);
}

nb::list listFiles(const Checkpoint &checkpoint) {
  nb::list files;
  for (const std::string &file : checkpoint.files)
    files.append(toStr(file));
  return files;
}

/// Each tensor's element type, shape and bytes. The bytes stay mapped, and keep
/// `self` alive.
nb::dict viewTensors(nb::pointer_and_handle<Checkpoint> self) {
  using Bytes = nb::ndarray<nb::numpy, const uint8_t, nb::ndim<1>>;
  nb::dict tensors;
  for (const auto &[key, tensor] : self.p->tensors)
    tensors[toStr(key)] = nb::make_tuple(
        static_cast<int>(tensor.type.element), tensor.type.shape,
        Bytes(tensor.bytes.data(), {tensor.bytes.size()}, self.h));
  return tensors;
}

nb::bytes encodeHeader(
    const std::vector<std::tuple<std::string, int, std::vector<int64_t>>> &list,
    const Checkpoint::StringMap &ties) {
  std::vector<io::WantedWeight> tensors;
  tensors.reserve(list.size());
  for (const auto &[key, element, shape] : list)
    tensors.push_back({key, {static_cast<io::ElementType>(element), shape}});
  std::string header = valueOrThrow(io::encodeSafetensorsHeader(tensors, ties));
  return nb::bytes(header.data(), header.size());
}

} // namespace

void bindFiles(nb::module_ &module) {
  module.def("split_named_path", [](const Path &argument) {
    auto [name, path] = io::NamedPath::parse(argument);
    return nb::make_tuple(toStr(name), toStr(path));
  });
  module.def("safetensors_can_hold", [](int element) {
    return !io::getSafetensorsDtype(static_cast<io::ElementType>(element))
                .empty();
  });
  module.def("encode_safetensors_header", encodeHeader);
  module.def("check_output", checkOutput);

  nb::class_<Checkpoint>(module, "Checkpoint")
      .def_static(
          "open",
          [](const Path &path) { return valueOrThrow(Checkpoint::open(path)); })
      .def_prop_ro("files", listFiles)
      .def_prop_ro("tensors", viewTensors)
      .def_prop_ro("ties",
                   [](const Checkpoint &self) { return toDict(self.ties); })
      .def_prop_ro(
          "weight_map",
          [](const Checkpoint &self) { return toDict(self.weightMap); })
      .def_prop_ro("has_unusable_keys", [](const Checkpoint &self) {
        return !self.unusable.empty();
      });
}

} // namespace weir::python
