//===- ShardingText.cpp - Shardy's and GSPMD's annotations ----------------===//
// Priorities, replicated axes, and unreduced axes that are not manual are
// skipped: they cannot change a value.

#include "compiler/Import/Stablehlo/ShardingText.h"

#include "compiler/Dialects/Stablehlo/Shapes.h"
#include "compiler/Import/Stablehlo/Passes.h"

#include <map>

namespace weir::importer {
using spmd::MeshAxis;
namespace {

using Axes = SmallVector<MeshAxis>;

/// The groups of devices that differ only along `axes`, which do not overlap.
/// The first axis is the major one in the order of a group's members.
spmd::Exchange groupAlong(ArrayRef<MeshAxis> axes, ArrayRef<int64_t> devices) {
  std::map<int64_t, Shape> groups;
  for (auto [position, device] : llvm::enumerate(devices)) {
    int64_t first = position, member = 0, size = 1;
    for (MeshAxis axis : axes) {
      int64_t coordinate = position / axis.stride % axis.size;
      first -= coordinate * axis.stride;
      member = member * axis.size + coordinate;
      size *= axis.size;
    }
    groups.try_emplace(first, size).first->second[member] = device;
  }
  spmd::Exchange exchange{{}, std::ssize(groups[0]), "an unreduced axis"};
  for (const Shape &group : llvm::make_second_range(groups))
    exchange.devices.append(group.begin(), group.end());
  return exchange;
}

/// Records only the first error. After an error, `accept` matches nothing, so
/// every list ends and callers need not check each step.
class Parser {
public:
  Parser(Location location, StringRef text, int64_t deviceCount)
      : location(location), text(text), rest(text), deviceCount(deviceCount) {}

  bool accept(StringRef token) {
    rest = rest.ltrim();
    return error.empty() && rest.consume_front(token);
  }
  void expect(StringRef token) {
    if (!accept(token))
      failHere("'" + token + "'");
  }
  void expectAll(ArrayRef<StringRef> tokens) {
    for (StringRef token : tokens)
      expect(token);
  }

  /// Reads items that are separated by commas, and then `close`.
  void list(StringRef close, function_ref<void()> item) {
    if (accept(close))
      return;
    do
      item();
    while (accept(","));
    expect(close);
  }

  NamedMesh mesh();
  Annotation shardy(const llvm::StringMap<NamedMesh> &meshes,
                    StringRef manualAxes);
  Annotation gspmd();
  FailureOr<spmd::Exchange> groups(const llvm::StringMap<NamedMesh> &meshes);

  /// Gives the annotations, if there was no error and they suit `types`.
  FailureOr<SmallVector<Annotation>> finish(SmallVector<Annotation> annotations,
                                            TypeRange types);

private:
  void fail(const Twine &message) {
    if (error.empty())
      error = message.str();
  }
  void failHere(const Twine &expected) {
    fail("expected " + expected + " at column " +
         Twine(text.size() - rest.size() + 1));
  }

  int64_t number(int64_t least);
  StringRef quoted();
  Shape numbers(StringRef close, int64_t least);
  Axes divideDevices(ArrayRef<int64_t> sizes);
  void checkDevices(ArrayRef<int64_t> devices);
  NamedMesh makeMesh(ArrayRef<StringRef> names, ArrayRef<int64_t> sizes,
                     ArrayRef<int64_t> devices);
  NamedMesh stablehloMesh();
  NamedMesh meshSymbol(const llvm::StringMap<NamedMesh> &meshes);
  MeshAxis wholeAxis(const NamedMesh &mesh);
  MeshAxis subAxis(MeshAxis whole);
  MeshAxis axis(const NamedMesh &mesh);
  Shape gspmdDevices();
  spmd::TilingAttr tile(ArrayRef<Axes> dims, ArrayRef<int64_t> devices,
                        ArrayRef<int64_t> open = {});
  Shape getAllDevices() const {
    return llvm::to_vector(llvm::seq(deviceCount));
  }

  Location location;
  StringRef text, rest;
  int64_t deviceCount;
  std::string error;
};

int64_t Parser::number(int64_t least) {
  int64_t value = least;
  rest = rest.ltrim();
  if (rest.consumeInteger(10, value) || value < least ||
      value > spmd::kMaxMeshSize)
    failHere("a number from " + Twine(least) + " to " +
             Twine(spmd::kMaxMeshSize));
  return error.empty() ? value : least;
}

StringRef Parser::quoted() {
  expect("\"");
  StringRef name;
  std::tie(name, rest) = rest.split('"');
  return name;
}

Shape Parser::numbers(StringRef close, int64_t least) {
  Shape values;
  list(close, [&] { values.push_back(number(least)); });
  return values;
}

/// The axes of a row-major array of all devices.
Axes Parser::divideDevices(ArrayRef<int64_t> sizes) {
  Axes axes(sizes.size());
  int64_t count = 1;
  for (auto [axis, size] : llvm::reverse(llvm::zip(axes, sizes))) {
    axis = {count, size};
    count = std::min(count * size, kMaxElements);
  }
  if (count != deviceCount)
    fail("it has " + Twine(count) + " devices, but the program has " +
         Twine(deviceCount));
  return axes;
}

void Parser::checkDevices(ArrayRef<int64_t> devices) {
  Shape sorted(devices);
  llvm::sort(sorted);
  if (sorted != getAllDevices())
    fail("it must list each device from 0 to " + Twine(deviceCount - 1) +
         " once");
}

spmd::TilingAttr Parser::tile(ArrayRef<Axes> dims, ArrayRef<int64_t> devices,
                              ArrayRef<int64_t> open) {
  if (!error.empty())
    return nullptr;
  auto tiling = spmd::getTiling(location.getContext(), dims, devices, open);
  if (!tiling)
    fail("it uses an axis twice");
  return tiling;
}

/// Empty `devices` stands for all devices in ascending order.
NamedMesh Parser::makeMesh(ArrayRef<StringRef> names, ArrayRef<int64_t> sizes,
                           ArrayRef<int64_t> devices) {
  NamedMesh mesh{{}, getAllDevices()};
  // A mesh without axes names one device, which changes no value.
  if (names.empty())
    return mesh;
  if (!devices.empty())
    checkDevices(mesh.devices = Shape(devices));
  for (auto [name, axis] : llvm::zip(names, divideDevices(sizes)))
    if (!mesh.axes.try_emplace(name, axis).second)
      fail("it has two axes named \"" + name + "\"");
  return mesh;
}

NamedMesh Parser::mesh() {
  accept("mesh");
  expectAll({"<", "["});
  SmallVector<StringRef> names;
  Shape sizes;
  list("]", [&] {
    names.push_back(quoted());
    expect("=");
    sizes.push_back(number(1));
  });
  Shape devices;
  if (accept(",")) {
    expectAll({"device_ids", "=", "["});
    devices = numbers("]", 0);
  }
  expect(">");
  return makeMesh(names, sizes, devices);
}

/// `#stablehlo.mesh<axes=[<name = "x", size = 2>], device_ids=dense<[1, 0]> :
/// tensor<2xi64>>`
NamedMesh Parser::stablehloMesh() {
  expectAll({"#stablehlo.mesh", "<", "axes", "=", "["});
  SmallVector<StringRef> names;
  Shape sizes, devices;
  list("]", [&] {
    accept("#stablehlo.mesh_axis");
    expectAll({"<", "name", "="});
    names.push_back(quoted());
    expectAll({",", "size", "="});
    sizes.push_back(number(1));
    expect(">");
  });
  if (accept(",")) {
    expectAll({"device_ids", "=", "dense<"});
    devices = accept("[") ? numbers("]", 0) : Shape{number(0)};
    expectAll({">", ":", "tensor<"});
    number(1);
    expect("xi64>");
  }
  expect(">");
  return makeMesh(names, sizes, devices);
}

/// The name of a mesh, after its `@`.
NamedMesh Parser::meshSymbol(const llvm::StringMap<NamedMesh> &meshes) {
  StringRef name = rest.take_until([](char c) { return c == ','; });
  rest = rest.drop_front(name.size());
  name = name.trim("\" ");
  if (!meshes.contains(name))
    fail("there is no mesh @" + name);
  return meshes.lookup(name);
}

/// `"x"`
MeshAxis Parser::wholeAxis(const NamedMesh &mesh) {
  StringRef name = quoted();
  if (!mesh.axes.contains(name))
    fail("the mesh has no axis \"" + name + "\"");
  return mesh.axes.lookup(name);
}

/// `(2)4`: the middle axis of `whole` reshaped to [2, 4, rest].
MeshAxis Parser::subAxis(MeshAxis whole) {
  expect("(");
  int64_t before = number(1);
  expect(")");
  int64_t size = number(1);
  if (whole.size % (before * size) != 0)
    fail("the sub-axis (" + Twine(before) + ")" + Twine(size) +
         " does not divide its axis of " + Twine(whole.size));
  return {whole.stride * whole.size / (before * size), size};
}

/// `"x"` or `"x":(2)4`
MeshAxis Parser::axis(const NamedMesh &mesh) {
  MeshAxis whole = wholeAxis(mesh);
  return accept(":") ? subAxis(whole) : whole;
}

FailureOr<spmd::Exchange>
Parser::groups(const llvm::StringMap<NamedMesh> &meshes) {
  expectAll({"replica_group_mesh_axes", "<", "mesh", "="});
  NamedMesh used = accept("@")       ? meshSymbol(meshes)
                   : accept("#sdy.") ? mesh()
                                     : stablehloMesh();
  expectAll({",", "axes", "=", "["});
  Axes axes;
  list("]", [&] {
    expectAll({"#stablehlo.axis_ref", "<", "name", "="});
    axes.push_back(wholeAxis(used));
    if (accept(",")) {
      expectAll({"sub_axis_info", "="});
      axes.back() = subAxis(axes.back());
    }
    expect(">");
  });
  expect(">");
  tile({axes}, used.devices); // Refuses an axis that is used twice.
  if (!error.empty())
    return emitError(location)
           << "cannot use the replica groups `" << text << "`: " << error;
  return groupAlong(axes, used.devices);
}

Annotation Parser::shardy(const llvm::StringMap<NamedMesh> &meshes,
                          StringRef manualAxes) {
  expect("<");
  NamedMesh used = accept("@") ? meshSymbol(meshes) : mesh();
  expectAll({",", "["});
  SmallVector<Axes> dims;
  Shape open;
  list("]", [&] {
    expect("{");
    dims.emplace_back();
    list("}", [&] {
      if (accept("?"))
        open.push_back(std::ssize(dims) - 1);
      else
        dims.back().push_back(axis(used));
    });
    if (accept("p"))
      number(0);
  });
  Axes unreduced;
  while (accept(",")) {
    bool isUnreduced = accept("unreduced");
    rest = rest.drop_until([](char c) { return c == '{'; });
    expect("{");
    list("}", [&] {
      if (MeshAxis named = axis(used); isUnreduced)
        unreduced.push_back(named);
    });
  }
  expect(">");

  Annotation annotation{tile(dims, used.devices, open)};
  if (manualAxes.empty())
    return annotation;
  StringRef after = std::exchange(rest, manualAxes);
  Axes manual;
  expect("{");
  list("}", [&] { manual.push_back(axis(used)); });
  rest = after;
  annotation.manual = tile({manual}, used.devices);
  llvm::erase_if(unreduced, [&](MeshAxis part) {
    return llvm::none_of(manual, [&](MeshAxis whole) {
      return part.stride >= whole.stride &&
             part.stride < whole.stride * whole.size;
    });
  });
  if (!unreduced.empty() && tile({unreduced}, used.devices) && error.empty())
    annotation.unreducedGroups = groupAlong(unreduced, used.devices);
  return annotation;
}

/// `0,2,1,3`, or `<=[2,2]T(1,0)` for a transposed array of all devices.
Shape Parser::gspmdDevices() {
  Shape devices;
  if (!accept("<=")) {
    do
      devices.push_back(number(0));
    while (accept(","));
    checkDevices(devices);
    return devices;
  }
  expect("[");
  Axes axes = divideDevices(numbers("]", 1));
  auto order = llvm::to_vector(llvm::seq(std::ssize(axes)));
  Shape permutation = accept("T(") ? numbers(")", 0) : Shape(order);
  if (!std::ranges::is_permutation(permutation, order))
    fail("its transposition is not a permutation");
  if (!error.empty())
    return devices;
  for (int64_t position : llvm::seq(deviceCount)) {
    devices.push_back(0);
    for (int64_t index : llvm::reverse(permutation)) {
      devices.back() += position % axes[index].size * axes[index].stride;
      position /= axes[index].size;
    }
  }
  return devices;
}

/// One GSPMD sharding, after its opening brace.
Annotation Parser::gspmd() {
  Annotation annotation;
  if (accept("manual")) {
    annotation.manual = tile({{{1, deviceCount}}}, getAllDevices());
  } else if (accept("replicated") || accept("maximal")) {
    annotation.tiling = tile({}, getAllDevices());
  } else if (!accept("unknown") && !accept("unreduced")) {
    expect("devices=[");
    Axes axes = divideDevices(numbers("]", 1));
    Shape devices = gspmdDevices();
    SmallVector<bool> isManual;
    if (accept("last_tile_dim_replicate"))
      isManual.push_back(false);
    if (accept("last_tile_dims={"))
      list("}", [&] {
        isManual.push_back(accept("manual"));
        if (!isManual.back() && !accept("unreduced"))
          expect("replicated");
      });
    if (isManual.size() > axes.size()) {
      fail("it has more last tile dimensions than dimensions");
      return annotation;
    }
    Axes manual;
    for (bool last : llvm::reverse(isManual))
      if (MeshAxis axis = axes.pop_back_val(); last)
        manual.push_back(axis);
    annotation.tiling = tile(
        llvm::map_to_vector(axes, [](MeshAxis axis) { return Axes{axis}; }),
        devices);
    if (!manual.empty())
      annotation.manual = tile({manual}, devices);
  }
  // The rest is a device, metadata or a group, with no bearing on values.
  for (int depth = 0; !rest.empty() && (depth > 0 || rest.front() != '}');
       rest = rest.drop_front())
    depth += (rest.front() == '{') - (rest.front() == '}');
  expect("}");
  return annotation;
}

FailureOr<SmallVector<Annotation>>
Parser::finish(SmallVector<Annotation> annotations, TypeRange types) {
  if (annotations.size() != types.size())
    fail("it describes " + Twine(annotations.size()) + " values, expected " +
         Twine(types.size()));
  for (auto [annotation, type] : llvm::zip(annotations, types)) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    spmd::TilingAttr &tiling = annotation.tiling;
    if (!tensor || !tiling)
      tiling = nullptr;
    else if (tiling.getTiles().empty())
      tiling = spmd::TilingAttr::get(location.getContext(),
                                     Shape(tensor.getRank(), 1),
                                     tiling.getTileOf(), {});
    else if (std::ssize(tiling.getTiles()) != tensor.getRank())
      fail("it has " + Twine(tiling.getTiles().size()) +
           " dimensions, but the tensor has " + Twine(tensor.getRank()));
  }
  if (!error.empty())
    return emitError(location)
           << "cannot use the sharding `" << text << "`: " << error;
  return annotations;
}

} // namespace

StringRef getText(Attribute attribute) {
  if (auto opaque = dyn_cast_if_present<OpaqueAttr>(attribute))
    return opaque.getAttrData();
  auto string = dyn_cast_if_present<StringAttr>(attribute);
  return string ? string.getValue() : "";
}

static FailureOr<int64_t> countDevices(ModuleOp module) {
  auto getCount = [&](StringRef name) {
    auto count = module->getAttrOfType<IntegerAttr>(name);
    return count ? std::max<uint64_t>(count.getValue().getLimitedValue(), 1)
                 : 1;
  };
  if (uint64_t replicas = getCount("mhlo.num_replicas"); replicas > 1) {
    InFlightDiagnostic error = module.emitError();
    error << "mhlo.num_replicas is " << replicas << ", expected 1";
    error.attachNote() << "a program for several devices is partitioned, not "
                          "replicated: use jit or shard_map in place of pmap";
    return error;
  }
  uint64_t count = getCount("mhlo.num_partitions");
  if (count > spmd::kMaxMeshSize)
    return module.emitError() << "mhlo.num_partitions is " << count
                              << ", expected at most " << spmd::kMaxMeshSize;
  return static_cast<int64_t>(count);
}

FailureOr<ShardingReader> ShardingReader::of(Operation *op) {
  while (op->getParentOp())
    op = op->getParentOp();
  auto module = cast<ModuleOp>(op);
  FailureOr<int64_t> count = countDevices(module);
  if (failed(count))
    return failure();
  ShardingReader reader(*count);
  for (Operation &mesh : *module.getBody()) {
    if (*count == 1 || mesh.getName().getStringRef() != "sdy.mesh")
      continue;
    Parser parser(mesh.getLoc(), getText(getAnyAttr(&mesh, "mesh")), *count);
    reader.meshes[getText(getAnyAttr(&mesh, "sym_name"))] = parser.mesh();
    if (failed(parser.finish({}, {})))
      return failure();
  }
  return reader;
}

FailureOr<spmd::Exchange> ShardingReader::readGroups(Location location,
                                                     StringRef text) const {
  return Parser(location, text, deviceCount).groups(meshes);
}

FailureOr<SmallVector<Annotation>>
ShardingReader::readShardy(Location location, StringRef text, TypeRange types,
                           StringRef manualAxes) const {
  Parser parser(location, text, deviceCount);
  SmallVector<Annotation> annotations;
  auto readOne = [&] {
    annotations.push_back(parser.shardy(meshes, manualAxes));
  };
  parser.accept("sharding");
  parser.accept("_per_value<");
  if (parser.accept("["))
    parser.list("]", readOne);
  else
    readOne();
  return parser.finish(annotations, types);
}

FailureOr<SmallVector<Annotation>>
ShardingReader::readGspmd(Location location, StringRef text,
                          TypeRange types) const {
  if (text.empty())
    return SmallVector<Annotation>(types.size());
  Parser parser(location, text, deviceCount);
  SmallVector<Annotation> annotations;
  parser.expect("{");
  if (!text.drop_front().ltrim().starts_with("{"))
    annotations.assign(types.size(), parser.gspmd());
  else if (llvm::any_of(types, llvm::IsaPred<TupleType>))
    annotations.resize(types.size());
  else
    parser.list("}", [&] {
      parser.expect("{");
      annotations.push_back(parser.gspmd());
    });
  return parser.finish(annotations, types);
}

} // namespace weir::importer
