//===- Attention.td - Two products and the softmax between them -----------===//

include "compiler/Dialects/Weir/WeirBase.td"

def Weir_AttentionOp : Weir_Op<"attention", [Pure, IsolatedFromAbove]> {
  let summary = "`softmax(body(query @ key', inputs...)) @ value`";
  let description = [{
    | Operand           | Dimensions                                        |
    | ----------------- | ------------------------------------------------- |
    | `query`           | Batches, rows, and a width                        |
    | `key`, `value`    | Batches, keys, and a width                        |
    | `bound`, `inputs` | Batches, rows and keys. Any of them may be just 1 |

    Heads that share their keys are rows of one batch. The result has the
    batches and rows in `order`, and then the width of `value`. `body` takes a
    score and the element of each of `inputs`, and gives the modified score.
    All sums are in f32.

    A key's weight is `exp((score - max) * rate)`, for a positive `rate`. With
    `linear` it is the score itself, and with `absolute` the sum of the weights
    adds up their magnitudes.

    If sizes vary, `live_keys` is the `Size` at which the keys end. With `safe`,
    a row whose scores are all minus infinity has weights of zero, and not NaN.

    `bound` lets a kernel skip keys whose weights are certain to be zero. It
    promises that those keys' values are finite, and that their scores are at
    most `bound` in magnitude. A NaN promises nothing, and infinity nothing
    about the scores.

    With `parts`, the keys are shared out in any way among that many parts. The
    result is then f32, and has a leading dimension for the parts. Each of its
    rows is not yet divided by the sum of its weights, and has two more
    elements: the score that has a weight of 1, and that sum.

    The verifier guarantees:
    - A1: the operands have the dimensions above.
    - A2: `order` is a permutation, and the result has the shape above.
    - A3: `body` takes a scalar for the score and for each of `inputs`.
  }];
  let arguments = (ins StaticShapeTensorOf<[AnyFloat]>:$query,
      StaticShapeTensorOf<[AnyFloat]>:$key,
      StaticShapeTensorOf<[AnyFloat]>:$value, StaticShapeTensorOf<[F32]>:$bound,
      Variadic<AnyStaticShapeTensor>:$inputs, DenseI64ArrayAttr:$order,
      OptionalAttr<AnyAttr>:$live_keys, UnitAttr:$safe,
      OptionalAttr<I64Attr>:$parts, OptionalAttr<F32Attr>:$rate,
      UnitAttr:$linear, UnitAttr:$absolute);
  let results = (outs StaticShapeTensorOf<[AnyFloat]>:$result);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    operands `order` $order attr-dict `:` functional-type(operands, results)
    $body
  }];
  let extraClassDeclaration = [{
    static constexpr unsigned kQuery = 0, kKey = 1, kValue = 2, kBound = 3;

    int64_t getBatchRank() { return typeOf(getKey()).getRank() - 2; }
    double getRateOrOne() {
      return getRate() ? getRate()->convertToDouble() : 1;
    }
    int64_t getKeyCount() { return shapeOf(getKey())[getBatchRank()]; }
  }];
  let hasRegionVerifier = 1;
}
