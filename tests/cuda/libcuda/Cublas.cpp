//===- Cublas.cpp - The stand-in for cuBLASLt -----------------------------===//
// Its one algorithm asks for all that a search allows: the whole alignment, and
// the whole workspace, which it fills with poison.

#include "tests/cuda/libcuda/Control.h"
#include "tests/cuda/libcuda/CublasAttributes.h"
#include "tests/cuda/libcuda/CublasProduct.h"
#include "tests/cuda/libcuda/State.h"

#include <algorithm>
#include <cstring>
#include <numeric>

using namespace weir::emulator;

// NOLINTNEXTLINE(readability-identifier-naming): cublasLt.h names it.
struct cublasLtContext {};

/// As `WEIR_ENTER`. An injected error is one of the library's.
#define WEIR_ENTER_CUBLAS(needs)                                               \
  Call call(__func__, Needs::needs);                                           \
  if (call.error)                                                              \
  return call.error <= int{CUBLAS_STATUS_LICENSE_ERROR}                        \
             ? static_cast<cublasStatus_t>(call.error)                         \
             : CUBLAS_STATUS_EXECUTION_FAILED

namespace {

/// The values of the setting `cublas`.
enum Mode : uint8_t { Absent, Working, NoAlgorithm, UsesHost };

struct Descriptor {
  /// The size of the library's own struct would not tell all kinds apart.
  const std::type_info *kind;
  Attributes attributes;
  /// Of a layout.
  Matrices matrices{};
  /// Of an operation.
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
  cudaDataType scale{};

  uint64_t operator[](int which) const { return attributes.at(which).value; }
};

/// The words of an algorithm, after the alignments of A, B, C, D and the bias.
enum : uint8_t { Workspace = 5, Problem };

template <typename Opaque>
cublasStatus_t create(const Call &call, Opaque **out, Descriptor descriptor) {
  descriptor.kind = &typeid(Opaque);
  call.create(out, reinterpret_cast<Opaque *>(new Descriptor(descriptor)));
  return CUBLAS_STATUS_SUCCESS;
}

template <typename Opaque>
Descriptor &get(const Call &call, Opaque *handle) {
  call.ownerOf(handle);
  auto &descriptor = *reinterpret_cast<Descriptor *>(handle);
  call.require(*descriptor.kind == typeid(Opaque),
               "the descriptor is of another kind");
  return descriptor;
}

template <typename Opaque>
cublasStatus_t destroy(const Call &call, Opaque *handle) {
  delete &get(call, handle);
  state().handles.erase(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <typename Opaque>
cublasStatus_t set(const Call &call, Opaque *handle, int which,
                   const void *value, size_t sizeBytes) {
  Attributes &attributes = get(call, handle).attributes;
  call.require(attributes.contains(which), "unknown attribute ", which);
  Attribute &attribute = attributes.at(which);
  call.require(sizeBytes == attribute.sizeBytes, "attribute ", which, " has ",
               attribute.sizeBytes, " bytes, not ", sizeBytes);
  std::memcpy(&attribute.value, value, sizeBytes);
  return CUBLAS_STATUS_SUCCESS;
}

/// The real library allocates and loads code when it pleases.
void requireRelaxedMode(const Call &call) {
  call.require(captureMode() == CU_STREAM_CAPTURE_MODE_RELAXED,
               "this could spoil a capture on another thread, unless this "
               "thread's capture mode is relaxed");
}

bool hasKnownTypes(const Descriptor &operation, cudaDataType in,
                   cudaDataType out) {
  auto is = [&](cublasComputeType_t compute, cudaDataType scale) {
    return operation.compute == compute && operation.scale == scale;
  };
  if (in == CUDA_R_16F || in == CUDA_R_16BF)
    return is(CUBLAS_COMPUTE_32F, CUDA_R_32F) &&
           (out == in || out == CUDA_R_32F);
  if (in == CUDA_R_8I)
    return is(CUBLAS_COMPUTE_32I, CUDA_R_32I) && out == CUDA_R_32I;
  return out == in &&
         (in == CUDA_R_64F ? is(CUBLAS_COMPUTE_64F, in)
                           : is(CUBLAS_COMPUTE_32F, in) ||
                                 is(CUBLAS_COMPUTE_32F_FAST_TF32, in));
}

/// Checks that the descriptors agree. Sets no address but the bias's.
CublasProduct describe(const Call &call, cublasLtHandle_t handle,
                       const Descriptor &operation,
                       std::array<cublasLtMatrixLayout_t, 4> layouts) {
  call.own(handle);
  requireRelaxedMode(call);
  auto read = [&](cublasLtMatrixLayout_t layout, uint64_t transposition) {
    const Descriptor &descriptor = get(call, layout);
    Matrices it = descriptor.matrices;
    it.batches = int32_t(descriptor[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT]);
    it.batchStride =
        int64_t(descriptor[CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET]);
    it.isTransposed = transposition == CUBLAS_OP_T;
    call.require(it.rows > 0 && it.columns > 0 && it.stride >= it.rows &&
                     it.batches > 0 && it.batchStride >= 0 &&
                     transposition <= CUBLAS_OP_T,
                 "a layout is empty, or its columns overlap");
    return it;
  };
  Matrices a = read(layouts[0], operation[CUBLASLT_MATMUL_DESC_TRANSA]);
  Matrices b = read(layouts[1], operation[CUBLASLT_MATMUL_DESC_TRANSB]);
  Matrices c = read(layouts[2], CUBLAS_OP_N), d = read(layouts[3], CUBLAS_OP_N);
  call.require(a.getHeight() == d.rows && b.getWidth() == d.columns &&
                   a.getWidth() == b.getHeight() && c.rows == d.rows &&
                   c.columns == d.columns && a.batches == d.batches &&
                   b.batches == d.batches && c.batches == d.batches,
               "the layouts' shapes do not agree");
  call.require(d.batches == 1 || d.batchStride >= d.stride * d.columns,
               "the results of two batches overlap");
  call.require(a.type == b.type && c.type == d.type &&
                   hasKnownTypes(operation, a.type, d.type),
               "the types do not agree, or sums would have under 32 bits");
  uint64_t epilogue = operation[CUBLASLT_MATMUL_DESC_EPILOGUE];
  uint64_t bias = operation[CUBLASLT_MATMUL_DESC_BIAS_POINTER];
  call.require(bias ? epilogue == CUBLASLT_EPILOGUE_BIAS && a.type != CUDA_R_8I
                    : epilogue == CUBLASLT_EPILOGUE_DEFAULT,
               "the epilogue does not agree with the bias or the types");
  return {a,
          b,
          c,
          d,
          {d.type, d.rows, d.columns, 0, d.batches, 0, bias},
          1,
          0,
          operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32};
}

std::array<Matrices *, 5> listMatrices(CublasProduct &product) {
  return {&product.a, &product.b, &product.c, &product.d, &product.bias};
}

uint64_t hash(CublasProduct &product) {
  uint64_t sum = 1 + product.roundsToTf32 + 2 * (product.bias.address != 0);
  for (Matrices *it : listMatrices(product))
    for (int64_t field :
         {int64_t{it->type}, it->rows, it->columns, it->stride, it->batches,
          it->batchStride, int64_t{it->isTransposed}})
      sum = sum * 1000003 + field;
  return sum;
}

double readScalar(cudaDataType type, const void *scalar) {
  return type == CUDA_R_64F   ? *static_cast<const double *>(scalar)
         : type == CUDA_R_32F ? double{*static_cast<const float *>(scalar)}
                              : *static_cast<const int32_t *>(scalar);
}

} // namespace

const char *cublasLtGetStatusName(cublasStatus_t status) {
#define WEIR_NAME(name)                                                        \
  if (status == (name))                                                        \
  return #name
  WEIR_NAME(CUBLAS_STATUS_NOT_INITIALIZED);
  WEIR_NAME(CUBLAS_STATUS_ALLOC_FAILED);
  WEIR_NAME(CUBLAS_STATUS_NOT_SUPPORTED);
  WEIR_NAME(CUBLAS_STATUS_EXECUTION_FAILED);
#undef WEIR_NAME
  return "<unknown>";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *out) {
  WEIR_ENTER_CUBLAS(SoundContext);
  requireRelaxedMode(call);
  if (state().settings.cublas == Absent)
    return CUBLAS_STATUS_NOT_INITIALIZED;
  call.create(out, new cublasLtContext);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  WEIR_ENTER_CUBLAS(Context);
  requireRelaxedMode(call);
  for (CUstream stream : state().streams)
    call.require(stream->context != call.context || !stream->captured,
                 "this synchronises the context, during a capture");
  call.destroy(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *out,
                                          cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t stride) {
  WEIR_ENTER_CUBLAS(Nothing);
  return create(call, out,
                {.attributes = getLayoutDefaults(),
                 .matrices = {type, int64_t(rows), int64_t(columns), stride}});
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *out,
                                        cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  WEIR_ENTER_CUBLAS(Nothing);
  return create(call, out,
                {.attributes = getOperationDefaults(),
                 .compute = compute,
                 .scale = scale});
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *out) {
  WEIR_ENTER_CUBLAS(Nothing);
  return create(call, out, {.attributes = getPreferenceDefaults()});
}

#define WEIR_DESCRIPTOR(Kind, Which)                                           \
  cublasStatus_t cublasLt##Kind##SetAttribute(cublasLt##Kind##_t handle,       \
                                              Which which, const void *value,  \
                                              size_t sizeBytes) {              \
    WEIR_ENTER_CUBLAS(Nothing);                                                \
    return set(call, handle, which, value, sizeBytes);                         \
  }                                                                            \
  cublasStatus_t cublasLt##Kind##Destroy(cublasLt##Kind##_t handle) {          \
    WEIR_ENTER_CUBLAS(Nothing);                                                \
    return destroy(call, handle);                                              \
  }
WEIR_DESCRIPTOR(MatrixLayout, cublasLtMatrixLayoutAttribute_t)
WEIR_DESCRIPTOR(MatmulDesc, cublasLtMatmulDescAttributes_t)
WEIR_DESCRIPTOR(MatmulPreference, cublasLtMatmulPreferenceAttributes_t)
#undef WEIR_DESCRIPTOR

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
    cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
    cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preference, int wanted,
    cublasLtMatmulHeuristicResult_t results[], int *count) {
  WEIR_ENTER_CUBLAS(SoundContext);
  CublasProduct product =
      describe(call, handle, get(call, operation), {a, b, c, d});
  const Descriptor &limits = get(call, preference);
  call.require(wanted > 0, "no algorithm is asked for");
  call.require(!(limits[CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK] &
                 ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE),
               "split-K could round its partial sums");
  call.require(product.a.type != CUDA_R_32F ||
                   product.roundsToTf32 ==
                       bool(limits[CUBLASLT_MATMUL_PREF_IMPL_MASK] &
                            CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_TF32),
               "the search and the operation do not agree on TF32");
  *count = state().settings.cublas != NoAlgorithm;
  uint64_t workspaceBytes = limits[CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES];
  if (*count)
    results[0] = {{{limits[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES],
                    limits[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES],
                    limits[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES],
                    limits[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES],
                    std::gcd(product.bias.address, uint64_t{256}),
                    workspaceBytes, hash(product)}},
                  workspaceBytes,
                  CUBLAS_STATUS_SUCCESS};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t
cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
               const void *alpha, const void *a, cublasLtMatrixLayout_t layoutA,
               const void *b, cublasLtMatrixLayout_t layoutB, const void *beta,
               const void *c, cublasLtMatrixLayout_t layoutC, void *d,
               cublasLtMatrixLayout_t layoutD,
               const cublasLtMatmulAlgo_t *algorithm, void *workspace,
               size_t workspaceBytes, cudaStream_t stream) {
  WEIR_ENTER_CUBLAS(SoundContext);
  CublasProduct product = describe(call, handle, get(call, operation),
                                   {layoutA, layoutB, layoutC, layoutD});
  call.require(algorithm && algorithm->data[Problem] == hash(product),
               "the algorithm was not chosen for this product");
  product.alpha = readScalar(get(call, operation).scale, alpha);
  product.beta = readScalar(get(call, operation).scale, beta);
  std::array<Matrices *, 5> matrices = listMatrices(product);
  for (size_t i = 0; const void *pointer : {a, b, c, (const void *)d})
    matrices[i++]->address = reinterpret_cast<uint64_t>(pointer);

  int device = call.context->device;
  auto scratch = reinterpret_cast<uint64_t>(workspace);
  call.require(scratch % 256 == 0 &&
                   workspaceBytes >= algorithm->data[Workspace],
               "the workspace is misaligned or too small");
  for (size_t i = 0; i < matrices.size(); ++i) {
    const Matrices &it = *matrices[i];
    if (&it == &product.bias && !it.address)
      continue;
    locateGlobal(device, it.address, it.getSpanBytes());
    call.require(it.address % algorithm->data[i] == 0 &&
                     it.address % it.getElementBytes() == 0,
                 "a pointer is less aligned than the search was told");
    auto overlaps = [&](uint64_t start, uint64_t sizeBytes) {
      return std::max(start, it.address) <
             std::min(start + sizeBytes, it.address + it.getSpanBytes());
    };
    bool isResult = &it == &product.d ||
                    (&it == &product.c && c == d && layoutC == layoutD);
    call.require(!overlaps(scratch, workspaceBytes) &&
                     (isResult ||
                      !overlaps(product.d.address, product.d.getSpanBytes())),
                 "the result or the workspace overlaps another argument");
  }

  if (state().settings.cublas == UsesHost)
    call.launch(stream, CU_GRAPH_NODE_TYPE_HOST, [] {});
  call.launch(stream, CU_GRAPH_NODE_TYPE_MEMSET, [=] {
    std::unique_lock lock(state().mutex);
    if (workspaceBytes > 0 && !state().settings.dry)
      std::memset(locateGlobal(device, scratch, workspaceBytes), kPoison,
                  workspaceBytes);
  });
  call.launch(stream, CU_GRAPH_NODE_TYPE_KERNEL,
              [product, context = call.context,
               name = "cublas " + std::to_string(hash(product))] {
                const Matrices &d = product.d;
                weirDoubleSetWork(
                    name.c_str(),
                    2.0 * d.batches * d.rows * d.columns * product.a.getWidth(),
                    product.a.getSpanBytes() + product.b.getSpanBytes() +
                        d.getSpanBytes(),
                    product.a.getElementBytes() < 4);
                std::unique_lock lock(state().mutex);
                if (!startKernel(lock, "cublasKernel", context))
                  return;
                simulated::addKernel(name, /*remoteShare=*/0);
                if (state().settings.dry)
                  return;
                lock.unlock();
                product.compute(context->device);
              });
  return CUBLAS_STATUS_SUCCESS;
}
