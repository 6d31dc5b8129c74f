//===- State.cpp - Tensors that the library holds between calls -----------===//
// A state only passes tensors in and out of ordinary calls, so donation,
// ordering and failure work as they do for a caller that holds the tensors.

#include "runtime/api/Errors.h"
#include "runtime/include/weir/weir.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

using namespace weir;
using namespace weir::api;

struct weir_state {
  struct Piece {
    /// A port of the piece, and if possible an input.
    const weir_port *port;
    /// Null stands for zeros, which are made when a call first reads them.
    TensorPtr tensor;
  };

  /// Null if there is no such piece. The caller must hold the mutex.
  Piece *find(const char *name) {
    // Ports mostly come in the order of the pieces.
    for (size_t left = pieces.size(); left > 0; --left) {
      cursor = (cursor + 1) % pieces.size();
      if (std::strcmp(pieces[cursor].port->state, name) == 0)
        return &pieces[cursor];
    }
    return nullptr;
  }

  weir_instance instance;
  ProcessStamp origin;
  std::mutex mutex;
  std::vector<Piece> pieces;
  size_t cursor = 0;
};

namespace {

using Ports = std::span<const weir_port *const>;
using Bytes = std::unique_ptr<void, decltype(&std::free)>;

Status take(weir_error *error) {
  ErrorPtr owner(error);
  return owner ? owner->status : Status();
}

Status requireState(const weir_state *state) {
  WEIR_TRY(require(state, "state"));
  return require(&state->instance, "state");
}

Status findPiece(weir_state &state, const char *name,
                 weir_state::Piece *&piece) {
  WEIR_TRY(require(name, "name"));
  piece = state.find(name);
  if (piece)
    return {};
  return makeError(ErrorCode::NotFound, "the module has no piece of state '",
                   name, "'");
}

/// Makes a tensor of `type` where `port` wants it, from a copy of `source` or
/// else of zeros.
Status upload(const weir_state &state, const weir_port &port,
              const weir_type &type, const weir_tensor *source,
              TensorPtr &into) {
  size_t size = weir_type_get_size_bytes(&type);
  // The system gives pages that are only read no memory.
  Bytes bytes(std::calloc(size + 1, 1), std::free);
  if (!bytes)
    return {ErrorCode::OutOfMemory, "out of host memory"};
  if (source)
    WEIR_TRY(take(weir_tensor_read(source, size, bytes.get())));
  const weir_devices *devices = &state.instance.devices;
  return take(port.sharding.device_count > 0
                  ? weir_tensor_create_sharded(devices, &type, &port.sharding,
                                               bytes.get(), size, out(into))
                  : weir_tensor_create(devices, port.device, &type, bytes.get(),
                                       size, out(into)));
}

/// An axis that varies gets the size that the same formula has in any of
/// `tensors`, which may be null, and otherwise its smallest size.
Status makeZeros(const weir_state &state, const weir_port &port, Ports ports,
                 weir_tensor *const *tensors, TensorPtr &into) {
  std::vector<int64_t> shape(port.type.rank);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const weir_extent &extent = *port.extents[axis];
    shape[axis] = extent.min;
    for (size_t i = 0; extent.formula && i < ports.size(); ++i) {
      weir_type type =
          tensors[i] ? weir_tensor_get_type(tensors[i]) : weir_type{};
      for (size_t j = 0; j < std::min(type.rank, ports[i]->type.rank); ++j)
        if (const char *formula = ports[i]->extents[j]->formula;
            formula && std::strcmp(formula, extent.formula) == 0)
          shape[axis] = std::min(type.shape[j], extent.max);
    }
  }
  return upload(state, port, {port.type.element, shape.size(), shape.data()},
                nullptr, into);
}

Status checkCount(const weir_function &function, Ports ports, size_t found,
                  const char *kind) {
  size_t expected = 0;
  for (const weir_port *port : ports)
    expected += !port->state;
  if (found == expected)
    return {};
  return makeError(ErrorCode::InvalidArgument, "found ", found, kind,
                   ", expected ", expected, " for '", function.name,
                   "', besides its state");
}

bool isWherePortWants(const weir_tensor *tensor, const weir_devices &devices,
                      const weir_port &port) {
  weir_sharding found = weir_tensor_get_sharding(tensor);
  const weir_sharding &wanted = port.sharding;
  if (wanted.device_count == 0)
    return weir_tensor_is_on(tensor, &devices, port.device);
  return found.device_count == wanted.device_count &&
         std::equal(found.tiles, found.tiles + port.type.rank, wanted.tiles) &&
         std::equal(found.tile_of_device,
                    found.tile_of_device + found.device_count,
                    wanted.tile_of_device);
}

Status share(const weir_tensor *tensor, TensorPtr &into) {
  WEIR_ASSIGN(auto shared, unwrap(tensor)->share());
  into.reset(wrap(std::move(shared)));
  return {};
}

} // namespace

weir_error *weir_state_create(weir_instance *instance, weir_state **out_state) {
  return guard([&]() -> Status {
    WEIR_TRY(clearOutput(out_state, "out_state"));
    WEIR_TRY(require(instance, "instance"));
    std::unique_ptr<weir_state> state(new weir_state{*instance});
    for (bool isInput : {true, false})
      for (const weir_function &each : instance->reflected->functions)
        for (const weir_port *port :
             isInput ? Ports(each.inputs, each.input_count)
                     : Ports(each.outputs, each.output_count))
          if (port->state && !state->find(port->state))
            state->pieces.push_back({port});
    *out_state = state.release();
    return {};
  });
}

void weir_state_release(weir_state *state) { release(state); }

weir_error *weir_state_reset(weir_state *state) {
  return guard([&]() -> Status {
    WEIR_TRY(requireState(state));
    std::scoped_lock lock(state->mutex);
    for (weir_state::Piece &piece : state->pieces)
      piece.tensor = nullptr;
    return {};
  });
}

weir_error *weir_state_call(weir_state *state, const weir_function *function,
                            weir_tensor *const *inputs, size_t input_count,
                            size_t output_count, weir_tensor **out_outputs) {
  // A missing array is reported as an empty one.
  input_count = inputs ? input_count : 0;
  output_count = out_outputs ? output_count : 0;
  weir_error *error = guard([&]() -> Status {
    WEIR_TRY(requireState(state));
    WEIR_TRY(findFunction(state->instance, function).status());
    Ports ins(function->inputs, function->input_count),
        outs(function->outputs, function->output_count);
    WEIR_TRY(checkCount(*function, ins, input_count, " inputs"));
    WEIR_TRY(checkCount(*function, outs, output_count, " outputs"));
    std::vector<weir_tensor *> handles(ins.size() + outs.size());
    weir_tensor **results = handles.data() + ins.size();

    std::scoped_lock lock(state->mutex);
    auto held = [&](const weir_port *port) -> TensorPtr & {
      return state->find(port->state)->tensor;
    };
    for (size_t i = 0; i < ins.size(); ++i)
      handles[i] = ins[i]->state ? held(ins[i]).get() : *inputs++;
    // New zeros join the state only if the call accepts their sizes.
    auto zeros = std::make_unique<TensorPtr[]>(ins.size());
    for (size_t i = 0; i < ins.size(); ++i)
      if (ins[i]->state && !handles[i]) {
        WEIR_TRY(makeZeros(*state, *ins[i], ins, handles.data(), zeros[i]));
        handles[i] = zeros[i].get();
      }
    WEIR_TRY(take(weir_instance_call(&state->instance, function, handles.data(),
                                     ins.size(), outs.size(), results)));
    for (size_t i = 0; i < ins.size(); ++i)
      if (zeros[i])
        held(ins[i]) = std::move(zeros[i]);
    for (const weir_port *port : outs)
      if (port->state)
        held(port).reset(*results++);
      else
        *out_outputs++ = *results++;
    return {};
  });
  if (error)
    std::fill_n(out_outputs, output_count, nullptr);
  return error;
}

weir_error *weir_state_get(weir_state *state, const char *name,
                           weir_tensor **out_tensor) {
  return guard([&]() -> Status {
    WEIR_TRY(clearOutput(out_tensor, "out_tensor"));
    WEIR_TRY(requireState(state));
    std::scoped_lock lock(state->mutex);
    weir_state::Piece *piece = nullptr;
    WEIR_TRY(findPiece(*state, name, piece));
    TensorPtr tensor;
    WEIR_TRY(piece->tensor
                 ? share(piece->tensor.get(), tensor)
                 : makeZeros(*state, *piece->port, {}, nullptr, tensor));
    *out_tensor = tensor.release();
    return {};
  });
}

weir_error *weir_state_set(weir_state *state, const char *name,
                           const weir_tensor *tensor) {
  return guard([&]() -> Status {
    WEIR_TRY(requireState(state));
    WEIR_TRY(require(tensor, "tensor"));
    std::scoped_lock lock(state->mutex);
    weir_state::Piece *piece = nullptr;
    WEIR_TRY(findPiece(*state, name, piece));
    const weir_port &port = *piece->port;
    weir_type type = weir_tensor_get_type(tensor);
    bool fits =
        type.element == port.type.element && type.rank == port.type.rank;
    for (size_t axis = 0; fits && axis < type.rank; ++axis)
      fits = type.shape[axis] >= port.extents[axis]->min &&
             type.shape[axis] <= port.extents[axis]->max;
    if (!fits)
      return makeError(ErrorCode::InvalidArgument, "found ",
                       unwrap(tensor)->type().str(), ", which does not fit '",
                       name, "', a piece of state of ",
                       convert(port.type)->str());

    // A piece that calls only read would otherwise be moved in each of them.
    const weir_devices &devices = state->instance.devices;
    TensorPtr placed;
    WEIR_TRY(isWherePortWants(tensor, devices, port) ||
                     devices.set->communicator()
                 ? share(tensor, placed)
                 : upload(*state, port, type, tensor, placed));
    piece->tensor = std::move(placed);
    return {};
  });
}
