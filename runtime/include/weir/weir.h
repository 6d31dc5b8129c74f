//===- weir.h - Weir's C API ----------------------------------------------===//
// Load a module, open devices and weights, make an instance of the three, and
// call its functions on tensors. These rules hold for every function:
//
// Errors. A function that can fail returns NULL on success, or else an error
// that the caller frees. On failure, each handle that it would have made is
// NULL. Bad input gives an error; the library never aborts or prints.
//
// Ownership. The caller releases each handle that it gets, once. Handles keep
// alive what they need, so they can be released in any order, even with work in
// flight. Releasing NULL does nothing. No pointer to the caller's memory is
// kept, except where a function says so.
//
// Threading. Any thread may call any function, and use any handle at any time
// until its release. A function waits for a device only if it says so.
//
// Forks. The child of a fork may use the modules and weights that it inherits,
// read the tensors that were ready on a CPU, and release any handle. Any other
// use of its parent's devices, instances and tensors is WEIR_ERROR_UNAVAILABLE.
// It may open devices of its own, but GPUs only if its parent had neither
// opened nor counted that driver's.
//
// Exit. A process may exit with calls in flight. If it has used a GPU's driver,
// `exit` stops their loops, and waits up to 30 seconds for the rest of them.

#ifndef WEIR_WEIR_H
#define WEIR_WEIR_H

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define WEIR_API __attribute__((visibility("default")))
#define WEIR_NODISCARD __attribute__((warn_unused_result))
#else
#define WEIR_API
#define WEIR_NODISCARD
#endif

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(readability-identifier-naming, performance-enum-size)

#define WEIR_VERSION "0.1.0"

/// The WEIR_VERSION of the library that was loaded. Valid for ever.
WEIR_API const char *weir_get_version(void);

//===----------------------------------------------------------------------===//
// Errors
//===----------------------------------------------------------------------===//

typedef struct weir_error weir_error;

/// Later versions may add codes.
typedef enum weir_error_code {
  /// An argument or a file is damaged, or is not what was expected.
  WEIR_ERROR_INVALID_ARGUMENT = 1,
  /// A file, a function or a weight does not exist.
  WEIR_ERROR_NOT_FOUND = 2,
  /// A driver or its hardware is missing, or another process has stalled.
  WEIR_ERROR_UNAVAILABLE = 3,
  /// The request is valid, but this library or device cannot do it.
  WEIR_ERROR_UNSUPPORTED = 4,
  WEIR_ERROR_OUT_OF_MEMORY = 5,
  /// A wait ran out of time. The work goes on.
  WEIR_ERROR_TIMEOUT = 6,
  WEIR_ERROR_CANCELLED = 7,
  /// A device or the system failed.
  WEIR_ERROR_INTERNAL = 8
} weir_error_code;

/// `error` must not be NULL, and stays the caller's.
WEIR_API weir_error_code weir_error_get_code(const weir_error *error);

/// The error's cause, for people to read. Valid until `error` is freed.
WEIR_API const char *weir_error_get_message(const weir_error *error);

/// Any thread may free an error, once.
WEIR_API void weir_error_free(weir_error *error);

//===----------------------------------------------------------------------===//
// Types
//===----------------------------------------------------------------------===//

/// Types under 8 bits take one byte for each element. Later versions may add
/// types.
typedef enum weir_element_type {
  WEIR_ELEMENT_BOOL = 0,
  WEIR_ELEMENT_I4 = 1,
  WEIR_ELEMENT_I8 = 2,
  WEIR_ELEMENT_I16 = 3,
  WEIR_ELEMENT_I32 = 4,
  WEIR_ELEMENT_I64 = 5,
  WEIR_ELEMENT_U4 = 6,
  WEIR_ELEMENT_U8 = 7,
  WEIR_ELEMENT_U16 = 8,
  WEIR_ELEMENT_U32 = 9,
  WEIR_ELEMENT_U64 = 10,
  WEIR_ELEMENT_F8E4M3FN = 11,
  WEIR_ELEMENT_F8E5M2 = 12,
  WEIR_ELEMENT_F16 = 13,
  WEIR_ELEMENT_BF16 = 14,
  WEIR_ELEMENT_F32 = 15,
  WEIR_ELEMENT_F64 = 16,
  WEIR_ELEMENT_C64 = 17,
  WEIR_ELEMENT_C128 = 18,
  WEIR_ELEMENT_I2 = 19,
  WEIR_ELEMENT_U2 = 20,
  WEIR_ELEMENT_F4E2M1FN = 21,
  WEIR_ELEMENT_F6E2M3FN = 22,
  WEIR_ELEMENT_F6E3M2FN = 23,
  WEIR_ELEMENT_F8E3M4 = 24,
  WEIR_ELEMENT_F8E4M3 = 25,
  WEIR_ELEMENT_F8E4M3FNUZ = 26,
  WEIR_ELEMENT_F8E4M3B11FNUZ = 27,
  WEIR_ELEMENT_F8E5M2FNUZ = 28,
  WEIR_ELEMENT_F8E8M0FNU = 29
} weir_element_type;

/// As in "bool", "i32" or "bf16", or NULL past the last type. Valid for ever.
WEIR_API const char *weir_element_type_get_name(weir_element_type element);

/// A dense, row-major array. A scalar has rank 0.
typedef struct weir_type {
  weir_element_type element;
  size_t rank;
  const int64_t *shape; // `rank` sizes, outermost first.
} weir_type;

/// How an array is spread over devices. Dimension `d` is padded at its end and
/// cut into `tiles[d]` equal pieces. Each device holds one tile, its shard, as
/// a dense array whose padding holds anything. Several may hold the same.
typedef struct weir_sharding {
  const int64_t *tiles;           // One for each dimension.
  size_t device_count;            // 0 for an array that is all on one device.
  const uint32_t *tile_of_device; // Tiles are numbered in row-major order.
} weir_sharding;

/// The size of an array of this type, or SIZE_MAX if the type is not valid.
WEIR_API size_t weir_type_get_size_bytes(const weir_type *type);

//===----------------------------------------------------------------------===//
// Modules
//===----------------------------------------------------------------------===//

/// A file that weir-compile wrote, verified. A module holds native code, so
/// load only modules that you trust: the checks find damage, not malice.
typedef struct weir_module weir_module;

/// The sizes that one axis of a port may have. Only the library makes these,
/// and later versions may append fields.
typedef struct weir_extent {
  int64_t min;
  int64_t max;
  /// The size in terms of the function's dimensions, such as "batch" or
  /// "2*n + 1". NULL if the size is fixed.
  const char *formula;
} weir_extent;

/// A size that a call takes from the shapes of its inputs. Only the library
/// makes these, and later versions may append fields.
typedef struct weir_dimension {
  const char *name;
  int64_t min;
  int64_t max;
  size_t choice_count; // If not zero, only `choices` are allowed.
  const int64_t *choices;
} weir_dimension;

/// An input or an output of a function. Only the library makes these, and later
/// versions may append fields.
typedef struct weir_port {
  const char *name;
  weir_type type;         // Along an axis that varies, the largest size.
  size_t device;          // The logical device that holds the array.
  int64_t donation;       // A donated input and the output that takes over its
                          // memory hold each other's index. Otherwise -1.
  weir_sharding sharding; // In a sharded module, where `device` is 0.
  const weir_extent *const *extents; // One for each axis.
  const char *state; // The piece of state that it reads or writes, or NULL.
} weir_port;

/// A function's signature, weights left out. Only the library makes these, and
/// later versions may append fields.
typedef struct weir_function {
  const char *name;
  size_t input_count;
  const weir_port *const *inputs;
  size_t output_count;
  const weir_port *const *outputs;
  size_t dimension_count; // Zero if no size varies.
  const weir_dimension *const *dimensions;
  size_t constraint_count;
  const char *const *constraints; // What must hold too, such as "a >= b".
} weir_function;

/// Maps a module file, which must not change while the module is in use.
/// Release `*out_module` with weir_module_release.
///   WEIR_ERROR_INVALID_ARGUMENT: the file is damaged, or is not a module.
///   WEIR_ERROR_UNSUPPORTED: its format is newer than this library.
WEIR_API WEIR_NODISCARD weir_error *weir_module_load(const char *path,
                                                     weir_module **out_module);

/// As weir_module_load, from a copy of the file's bytes.
WEIR_API WEIR_NODISCARD weir_error *
weir_module_load_memory(const void *data, size_t size_bytes,
                        weir_module **out_module);

/// The module's instances stay usable.
WEIR_API void weir_module_release(weir_module *module);

/// The number of logical devices that the module was compiled for.
WEIR_API size_t weir_module_get_device_count(const weir_module *module);

/// The function at `index`, or NULL past the last. It is valid until the module
/// and all of its instances are released.
WEIR_API const weir_function *
weir_module_get_function(const weir_module *module, size_t index);

/// As weir_module_get_function, by name. A NULL `name` means the module's only
/// function, or else "main".
///   WEIR_ERROR_NOT_FOUND: the message lists the functions that there are.
WEIR_API WEIR_NODISCARD weir_error *
weir_module_find_function(const weir_module *module, const char *name,
                          const weir_function **out_function);

//===----------------------------------------------------------------------===//
// Devices and weights
//===----------------------------------------------------------------------===//

/// The driver at `index` among those in this build, such as "cpu", or NULL past
/// the last. Valid for ever.
WEIR_API const char *weir_driver_get_name(size_t index);

/// Counts the physical devices of the driver at `index`, without opening them.
///   WEIR_ERROR_UNAVAILABLE: the message says what this machine lacks.
WEIR_API WEIR_NODISCARD weir_error *
weir_driver_count_devices(size_t index, size_t *out_count);

/// A list of open devices: the first is a module's logical device 0. Several
/// instances may share them.
typedef struct weir_devices weir_devices;

/// Opens the devices in `list`, a comma-separated list of
/// `driver[:ordinal][:key=value]...` such as "cpu:threads=2,cpu:memory=1G".
/// If `module` is not NULL, their number must suit it, and a NULL `list` means
/// as many devices as it needs, of its first target that is available.
/// Release `*out_devices` with weir_devices_release.
///   WEIR_ERROR_UNAVAILABLE: a driver or its hardware is missing.
WEIR_API WEIR_NODISCARD weir_error *
weir_devices_open(const char *list, const weir_module *module,
                  weir_devices **out_devices);

/// From now on, a call or an upload to `devices` that has to wait for earlier
/// calls to end gives WEIR_ERROR_TIMEOUT after `timeout_ns`. The call or upload
/// has then done nothing, and can be repeated. The default is
/// WEIR_WAIT_FOREVER.
///   WEIR_ERROR_UNSUPPORTED: the devices are joined with other processes'.
WEIR_API WEIR_NODISCARD weir_error *
weir_devices_set_timeout(const weir_devices *devices, uint64_t timeout_ns);

/// The devices close when no instance, tensor or call needs them any more.
WEIR_API void weir_devices_release(weir_devices *devices);

/// Tensors by key, from safetensors files.
typedef struct weir_weights weir_weights;

/// Maps `path_count` files, which must not change until the release. Reads only
/// their headers. Release `*out_weights` with weir_weights_release; instances
/// do not need them once they are made.
WEIR_API WEIR_NODISCARD weir_error *
weir_weights_open(const char *const *paths, size_t path_count,
                  weir_weights **out_weights);

/// Unmaps the files.
WEIR_API void weir_weights_release(weir_weights *weights);

//===----------------------------------------------------------------------===//
// Tensors
//===----------------------------------------------------------------------===//

/// An array on a device, which may not have been computed yet. It never
/// changes, but a call that it is donated to consumes it: after that it can
/// only be asked for its type, and released.
typedef struct weir_tensor weir_tensor;

#define WEIR_WAIT_FOREVER UINT64_MAX

/// Copies `data` to a new tensor on the device at `device_index`. `size_bytes`
/// must be the size of `type`. Release `*out_tensor` with weir_tensor_release.
/// If the device is full, this waits for running calls to make room, except in
/// a callback. So does every function that puts data on a device.
///   WEIR_ERROR_OUT_OF_MEMORY: no running call can make enough room.
WEIR_API WEIR_NODISCARD weir_error *
weir_tensor_create(const weir_devices *devices, size_t device_index,
                   const weir_type *type, const void *data, size_t size_bytes,
                   weir_tensor **out_tensor);

/// As weir_tensor_create, but uses `data` where it lies if the device can: a
/// CPU device does when it is aligned to its element type. The library never
/// writes to it, and the caller must not until `release(context)` is called.
/// That happens exactly once, also on failure, on any thread; it must not
/// block. `release` may be NULL.
WEIR_API WEIR_NODISCARD weir_error *
weir_tensor_wrap(const weir_devices *devices, size_t device_index,
                 const weir_type *type, const void *data, size_t size_bytes,
                 void (*release)(void *context), void *context,
                 weir_tensor **out_tensor);

/// Never waits for the tensor. Work that makes or reads it goes on, though a
/// call may leave its loops early once its outputs, and those of the calls that
/// wait for them, have all been released.
WEIR_API void weir_tensor_release(weir_tensor *tensor);

/// Never waits. The shape is valid until `tensor` is released.
WEIR_API weir_type weir_tensor_get_type(const weir_tensor *tensor);

/// Whether the tensor is all on the device at `device_index`. Never waits.
WEIR_API int weir_tensor_is_on(const weir_tensor *tensor,
                               const weir_devices *devices,
                               size_t device_index);

/// Blocks until the tensor has been computed, or returns the first cause of its
/// failure. A `timeout_ns` of 0 polls.
///   WEIR_ERROR_TIMEOUT: it is not ready yet, and can be waited for again.
WEIR_API WEIR_NODISCARD weir_error *weir_tensor_wait(const weir_tensor *tensor,
                                                     uint64_t timeout_ns);

/// Calls `done` once, when the tensor has been computed (`error` is NULL) or
/// has failed (`error` is the library's, and valid until `done` returns). The
/// call may come at once, on this thread, or later on another, even after the
/// tensor's release. `done` may read this tensor and release handles, but holds
/// up a device, so it must not wait for other work or make calls. If this
/// function fails, `done` is never called.
WEIR_API WEIR_NODISCARD weir_error *
weir_tensor_notify(const weir_tensor *tensor,
                   void (*done)(void *context, const weir_error *error),
                   void *context);

/// Waits for the tensor without a time limit, then copies it to `out_data`.
/// `size_bytes` must be the size of its type.
WEIR_API WEIR_NODISCARD weir_error *
weir_tensor_read(const weir_tensor *tensor, size_t size_bytes, void *out_data);

/// As weir_tensor_create, but each of `devices` gets only its shard of the
/// whole array `data`. With a port's sharding, a call need not move it again.
WEIR_API WEIR_NODISCARD weir_error *
weir_tensor_create_sharded(const weir_devices *devices, const weir_type *type,
                           const weir_sharding *sharding, const void *data,
                           size_t size_bytes, weir_tensor **out_tensor);

/// As weir_tensor_create_sharded, from one shard for each device, of
/// `shard_size_bytes` with padding. `type` is that of the whole. Copies of one
/// tile must be equal.
WEIR_API WEIR_NODISCARD weir_error *
weir_tensor_from_shards(const weir_devices *devices, const weir_type *type,
                        const weir_sharding *sharding,
                        const void *const *shards, size_t shard_size_bytes,
                        weir_tensor **out_tensor);

/// Never waits. The lists are valid until `tensor` is released.
WEIR_API weir_sharding weir_tensor_get_sharding(const weir_tensor *tensor);

/// As weir_tensor_read, for the shard on one device of a sharded tensor.
WEIR_API WEIR_NODISCARD weir_error *
weir_tensor_read_shard(const weir_tensor *tensor, size_t device_index,
                       size_t size_bytes, void *out_data);

/// Whether a function that shares memory may copy it instead.
typedef enum weir_copy {
  WEIR_COPY_IF_NEEDED = 0,
  WEIR_COPY_ALWAYS = 1,
  /// The function gives WEIR_ERROR_UNSUPPORTED, with the reason, instead.
  WEIR_COPY_NEVER = 2
} weir_copy;

/// The shard on one device of a sharded tensor, padding included, as a tensor
/// on that device. Neither waits nor copies. Donating either tensor copies it
/// for as long as they share memory.
///   WEIR_ERROR_INVALID_ARGUMENT: the shard is in another process.
WEIR_API WEIR_NODISCARD weir_error *
weir_tensor_get_shard(const weir_tensor *tensor, size_t device_index,
                      weir_tensor **out_shard);

/// As weir_tensor_from_shards, from one tensor for each device, which need not
/// be ready. Those for the devices of other processes may be NULL. A shard is
/// used where it lies, and never written to, unless it lacks its tile's padding
/// or is on another device. It is then copied, which may wait for it.
WEIR_API WEIR_NODISCARD weir_error *
weir_tensor_assemble(const weir_devices *devices, const weir_type *type,
                     const weir_sharding *sharding,
                     const weir_tensor *const *shards, weir_copy copy,
                     weir_tensor **out_tensor);

//===----------------------------------------------------------------------===//
// DLPack
//===----------------------------------------------------------------------===//

/// From dlpack/dlpack.h, which only callers of this section's functions need.
struct DLManagedTensor;
struct DLManagedTensorVersioned;

/// A CUstream or cudaStream_t, or one of the next three. Zero is the legacy
/// default stream too. A stream need last only until the function returns.
typedef intptr_t weir_stream;
#define WEIR_STREAM_LEGACY 1
#define WEIR_STREAM_PER_THREAD 2
/// Nothing is ordered: the caller sees to that.
#define WEIR_STREAM_NONE (-1)

/// A field that is zero means the default. Later versions may append fields.
typedef struct weir_dlpack_options {
  size_t struct_size; // Set to sizeof(weir_dlpack_options).
  /// For CUDA memory: the stream, of that memory's GPU, that has written an
  /// imported array or will read an exported one.
  weir_stream stream;
  /// How long to wait for a tensor or a stream. The default is for ever.
  uint64_t timeout_ns;
  weir_copy copy;
  /// If not zero, an export is in host memory wherever the tensor is.
  uint32_t to_host;
} weir_dlpack_options;

/// Makes a tensor, on the device at `device_index`, of an array in host or CUDA
/// memory. Work that reads the tensor follows all that the stream has been
/// given so far. `options` may be NULL.
///
/// The array is used where it lies if it is dense and row-major, and either in
/// host memory as for weir_tensor_wrap, or in the memory of the device's GPU
/// and aligned to 16 bytes. Any other is copied. The host waits for the stream
/// only if the device is not on that GPU.
///
/// Takes `source` over. The library never writes to the array, and the caller
/// must not until its deleter is called. That happens exactly once, also on
/// failure, on any thread, when no work reads the array any more.
///   WEIR_ERROR_UNSUPPORTED: its version, device or type is unknown.
WEIR_API WEIR_NODISCARD weir_error *
weir_tensor_import_dlpack(const weir_devices *devices, size_t device_index,
                          struct DLManagedTensorVersioned *source,
                          const weir_dlpack_options *options,
                          weir_tensor **out_tensor);

/// As weir_tensor_import_dlpack with the default options, for the legacy form.
WEIR_API WEIR_NODISCARD weir_error *
weir_tensor_from_dlpack(const weir_devices *devices, size_t device_index,
                        struct DLManagedTensor *source,
                        weir_tensor **out_tensor);

#define WEIR_WHOLE_TENSOR SIZE_MAX

/// Gives a view of the tensor, or of its `shard` on the device with that index,
/// less the padding. The view is valid until the caller calls its deleter,
/// whatever becomes of the tensor. It is flagged either as read-only, or as a
/// copy that is the caller's own. `options` may be NULL.
///
/// The view of a tensor or a shard on a CUDA device is in that GPU's memory.
/// The stream waits for the tensor, and the host only until the tensor's work
/// has been queued on the GPU; so a later failure shows only in
/// weir_tensor_wait. The deleter may be called while streams still use the
/// view. Any other view is in host memory, and the host waits for the tensor.
///   WEIR_ERROR_UNSUPPORTED: its elements have fewer than 8 bits.
WEIR_API WEIR_NODISCARD weir_error *
weir_tensor_export_dlpack(const weir_tensor *tensor, size_t shard,
                          const weir_dlpack_options *options,
                          struct DLManagedTensorVersioned **out_view);

/// As weir_tensor_export_dlpack, in the legacy form, which has no flags. Write
/// to the view only if it was made with WEIR_COPY_ALWAYS.
WEIR_API WEIR_NODISCARD weir_error *
weir_tensor_export_legacy_dlpack(const weir_tensor *tensor, size_t shard,
                                 const weir_dlpack_options *options,
                                 struct DLManagedTensor **out_view);

/// As weir_tensor_export_legacy_dlpack, for the whole tensor with `to_host`.
WEIR_API WEIR_NODISCARD weir_error *
weir_tensor_to_dlpack(const weir_tensor *tensor,
                      struct DLManagedTensor **out_view);

/// The CUDA ordinal of the GPU that an export would be on, or -1 for the host.
WEIR_API WEIR_NODISCARD weir_error *
weir_tensor_get_cuda_ordinal(const weir_tensor *tensor, size_t shard,
                             int32_t *out_ordinal);

/// A stream for a producer that asks for its consumer's, as in Python. Pass it
/// to the import too. Valid until `devices` is released.
///   WEIR_ERROR_INVALID_ARGUMENT: the device is not a CUDA device.
WEIR_API WEIR_NODISCARD weir_error *
weir_devices_get_import_stream(const weir_devices *devices, size_t device_index,
                               weir_stream *out_stream);

/// Has `stream`, of the GPU of the device at `device_index`, wait for a tensor
/// on any device, as an export does. Once a stream waits for all results of the
/// calls that read an imported array, it may overwrite that array.
WEIR_API WEIR_NODISCARD weir_error *
weir_stream_wait_tensor(const weir_devices *devices, size_t device_index,
                        weir_stream stream, const weir_tensor *tensor,
                        uint64_t timeout_ns);

//===----------------------------------------------------------------------===//
// Instances
//===----------------------------------------------------------------------===//

/// A module on its devices, with one copy of the weights for all its functions.
typedef struct weir_instance weir_instance;

/// Uploads and repacks the weights, and blocks until that is done. `weights`
/// may be NULL if the module has none. A module for one device takes any number
/// of devices, and runs on the first; any other needs its exact number.
/// Release `*out_instance` with weir_instance_release.
///   WEIR_ERROR_INVALID_ARGUMENT: the devices' number or the weights are wrong.
///   WEIR_ERROR_UNSUPPORTED: the module was not compiled for such a device.
///   WEIR_ERROR_OUT_OF_MEMORY: it does not fit in a device's `memory=` limit.
WEIR_API WEIR_NODISCARD weir_error *
weir_instance_create(const weir_module *module, const weir_devices *devices,
                     const weir_weights *weights, weir_instance **out_instance);

/// Calls in flight go on, and their results stay valid. To stop them, cancel
/// them first.
WEIR_API void weir_instance_release(weir_instance *instance);

/// Queues a call of one of the module's functions, and gives its results at
/// once, to be waited for or passed to further calls. It blocks only while the
/// instance has as many calls in flight as it allows, or to run work too small
/// to be worth a hand-off to another thread.
///
/// Inputs need not be ready, and one that is on another device, or in another
/// sharding, than its port names is copied there. A donated input is consumed,
/// and is overwritten only when earlier calls have finished reading it; memory
/// that the host shares is copied instead. The caller still releases every
/// input, and each of `out_outputs`, with weir_tensor_release.
///
/// Where a port's size varies, its tensor is a dense array of the true size. A
/// result has its true type at once, but holds the memory of its largest.
///
/// On an error nothing was queued or consumed. A later failure, of this call or
/// of one that makes its inputs, comes from waiting for its results.
WEIR_API WEIR_NODISCARD weir_error *
weir_instance_call(weir_instance *instance, const weir_function *function,
                   weir_tensor *const *inputs, size_t input_count,
                   size_t output_count, weir_tensor **out_outputs);

/// Stops the calls that are in flight when they next repeat a loop: their
/// unfinished results fail with WEIR_ERROR_CANCELLED. Later calls run as usual.
/// Does not wait. Not for use in a signal handler.
WEIR_API void weir_instance_cancel(weir_instance *instance);

//===----------------------------------------------------------------------===//
// State
//===----------------------------------------------------------------------===//
// Calls on one state take effect in the order in which they are made. No
// function of this section may be used in a callback.

/// One tensor for each piece of state that the ports of a module name, such as
/// the caches of one conversation, held on the devices between calls.
typedef struct weir_state weir_state;

/// Makes a state whose pieces are all zeros. A piece takes memory from the
/// first call that uses it. Along an axis that varies, its zeros have the size
/// that the call's other inputs give the same formula, or else the smallest
/// size. Release `*out_state` with weir_state_release.
WEIR_API WEIR_NODISCARD weir_error *weir_state_create(weir_instance *instance,
                                                      weir_state **out_state);

/// As weir_tensor_release, for each piece.
WEIR_API void weir_state_release(weir_state *state);

/// Makes the state as new, which also clears a failure. Waits for no results.
WEIR_API WEIR_NODISCARD weir_error *weir_state_reset(weir_state *state);

/// As weir_instance_call, but `inputs` and `out_outputs` leave out the ports
/// that have a `state`. The state supplies those inputs, and keeps those
/// outputs.
///
/// On an error the state is unchanged. If the call fails later, or is
/// cancelled, the pieces that it had yet to write hold the failure, and pass it
/// on to what later calls compute from them, until they are reset or set.
WEIR_API WEIR_NODISCARD weir_error *
weir_state_call(weir_state *state, const weir_function *function,
                weir_tensor *const *inputs, size_t input_count,
                size_t output_count, weir_tensor **out_outputs);

/// A piece as the calls so far leave it. Neither waits nor copies, but while
/// the tensor is held, the next call that updates the piece copies it first.
/// Release `*out_tensor` with weir_tensor_release.
///   WEIR_ERROR_NOT_FOUND: no port has that `state`.
WEIR_API WEIR_NODISCARD weir_error *
weir_state_get(weir_state *state, const char *name, weir_tensor **out_tensor);

/// Replaces a piece by the contents of `tensor`, which stays the caller's and
/// never changes. Waits for it and copies it, if it is not on the piece's
/// device or in its sharding.
///   WEIR_ERROR_NOT_FOUND: no port has that `state`.
WEIR_API WEIR_NODISCARD weir_error *
weir_state_set(weir_state *state, const char *name, const weir_tensor *tensor);

//===----------------------------------------------------------------------===//
// Several processes
//===----------------------------------------------------------------------===//
// Processes that have joined must make the same instances, tensors, calls and
// gathers, in the same order. A tensor's data is needed only in the process
// that has its device, and waiting for a tensor waits only for this process's
// part in it. Any failure of an instance's creation or of a call, and any
// cancellation, ends the work of all processes for good.

/// A field that is zero means the default. Later versions may append fields.
typedef struct weir_join_options {
  size_t struct_size; // Set to sizeof(weir_join_options).
  /// Points to an MPI_Comm of Open MPI, initialised with MPI_THREAD_MULTIPLE.
  /// By default, all that were launched together join, and Weir initialises and
  /// finalises MPI unless the application has initialised it.
  const void *mpi_communicator;
  /// How long to wait for other processes while none makes progress, or while
  /// one is silent. The default is five minutes.
  uint64_t timeout_ns;
} weir_join_options;

/// As weir_devices_open, but blocks until all processes have called it, and
/// gives the devices of them all, in the order of the processes. `list` names
/// this process's own, and may be "none". A NULL `list` deals the module's
/// devices out evenly. `options` may be NULL. A process that was started by
/// itself joins nobody, and needs no MPI.
///   WEIR_ERROR_TIMEOUT: some process did not start.
WEIR_API WEIR_NODISCARD weir_error *
weir_devices_join(const char *list, const weir_module *module,
                  const weir_join_options *options, weir_devices **out_devices);

/// Blocks until all processes have called it, and gives the failure of any of
/// them. Call it last, once the results have been read; otherwise releasing the
/// last handle does the same, but cannot report.
WEIR_API WEIR_NODISCARD weir_error *
weir_devices_leave(const weir_devices *devices);

/// Ends the work of all processes, and returns when they have been told why.
WEIR_API void weir_devices_abort(const weir_devices *devices,
                                 const char *reason);

#define WEIR_EVERY_PROCESS SIZE_MAX

/// As weir_tensor_read, for a tensor with data in any of the processes, which
/// must all call it. It is copied to `out_data` in `process`, which may be
/// WEIR_EVERY_PROCESS. The others' `size_bytes` and `out_data` are not used.
WEIR_API WEIR_NODISCARD weir_error *
weir_tensor_gather(const weir_devices *devices, const weir_tensor *tensor,
                   size_t process, size_t size_bytes, void *out_data);

/// Only the library makes the next three structs, and later versions may append
/// fields.
typedef struct weir_device_info {
  size_t process; // Equal to `this_process` for a local device.
  const char *name;
  const char *driver;
  size_t ordinal; // Among the driver's physical devices on its host.
  const char *model;
  uint64_t memory_bytes;
  size_t capability_count;
  const char *const *capabilities;
  size_t peer_count;
  const uint32_t *peer_ordinals; // Devices that it copies to directly.
} weir_device_info;

typedef struct weir_process_info {
  const char *host;
  const char *boot_id;
  size_t slice; // Processes with one boot id form a slice.
  size_t first_device;
  size_t device_count;
} weir_process_info;

/// The topology is the same in every process, but for `this_process`.
typedef struct weir_topology {
  size_t this_process;
  size_t slice_count;
  size_t processes_per_slice; // Zero if the slices are uneven.
  size_t devices_per_process; // Zero if the processes are uneven.
  size_t process_count;
  const weir_process_info *const *processes;
  size_t device_count;
  const weir_device_info *const *devices;
} weir_topology;

/// For any devices, joined or not. Valid until `devices` is released.
WEIR_API const weir_topology *
weir_devices_get_topology(const weir_devices *devices);

// NOLINTEND(readability-identifier-naming, performance-enum-size)

#ifdef __cplusplus
}
#endif

#endif // WEIR_WEIR_H
