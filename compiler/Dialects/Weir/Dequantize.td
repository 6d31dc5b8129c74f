//===- Dequantize.td - Narrow weights -------------------------------------===//

include "compiler/Dialects/Weir/WeirBase.td"

def Weir_DequantizeOp : Weir_Op<"dequantize", [Pure]> {
  let summary = "`(code - zero) * scale + offset`, for codes packed in words";
  let description = [{
    Each of `words` holds `32 / bits` codes of the type `code`, which are
    neighbours along `axis`, with the first in the lowest bits. Signed integers
    are stored with a bias, which `zeros` takes back. The result is cut into
    `blocks`, of which the last along each dimension may be short. `scales`,
    `zeros` and `offsets` have an element for each block.

    The op is never stored or hoisted: each reader decodes the elements that it
    needs. With `rounds_activations`, a product that reads the result may round
    its other operand to 8 bits, in blocks.

    Example, with 8 codes in a word and 32 in a block:
    ```
    weir.dequantize %words, %scales, %zeros code ui4 axis 1 blocks [1, 32]
        : (tensor<6x8xui32>, tensor<6x2xf16>, tensor<6x2xf16>) -> tensor<6x64xf32>
    ```

    The verifier guarantees:
    - Q1: `code` is an unsigned integer or a float, of 2, 4 or 8 bits.
    - Q2: `axis` is a dimension, and `blocks` has a positive size for each.
    - Q3: `words` has the fewest words that hold the result's codes.
    - Q4: the other operands have one element for each block.
  }];
  let arguments = (ins StaticShapeTensorOf<[UI32]>:$words,
      AnyStaticShapeTensor:$scales, AnyStaticShapeTensor:$zeros,
      Optional<AnyStaticShapeTensor>:$offsets, TypeAttr:$code, I64Attr:$axis,
      DenseI64ArrayAttr:$blocks, UnitAttr:$rounds_activations);
  let results = (outs StaticShapeTensorOf<[AnyFloat]>:$result);
  let assemblyFormat = [{
    operands `code` $code `axis` $axis `blocks` $blocks attr-dict `:`
    functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    int64_t getBits() { return getCode().getIntOrFloatBitWidth(); }
    int64_t getCodesPerWord() { return 32 / getBits(); }
  }];
  let hasVerifier = 1;
}
