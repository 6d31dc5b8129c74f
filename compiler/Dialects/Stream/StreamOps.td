//===- StreamOps.td - Asynchronous partitions and what joins them ---------===//

#ifndef WEIR_STREAM_STREAMOPS_TD
#define WEIR_STREAM_STREAMOPS_TD

include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Stream_Dialect : Dialect {
  let name = "stream";
  let cppNamespace = "::weir::stream";
  let summary = "A program cut into partitions that devices run asynchronously";
}

class Stream_Op<string mnemonic, list<Trait> traits = []>
    : Op<Stream_Dialect, mnemonic, traits>;

def Stream_PartitionOp : Stream_Op<"partition"> {
  let summary = "Work for one device, which waits only before it starts";
  let description = [{
    The device is the op's `weir.device`. The body holds dispatches, transfers,
    collectives, and views and barriers of their results. The body captures
    outside values, and the partition waits for the partitions that make them.
    `weir.devices` gives the device of each result, since a transfer may leave
    a result on another device.

    Each of a device's two queues runs its partitions in the order in which they
    are written. A partition `on_transfer_queue` holds no dispatch, and starts
    when the device's earlier partitions have ended. A later partition of the
    Compute queue waits for it by naming one of its results in `ends`.

    The verifier guarantees:
    - S1: the body yields the types of the results.
  }];
  let arguments = (ins UnitAttr:$on_transfer_queue,
                       Optional<AnyStaticShapeTensor>:$ends);
  let results = (outs Variadic<AnyStaticShapeTensor>:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    (`on_transfer_queue` $on_transfer_queue^)?
    (`ends` `(` $ends^ `:` type($ends) `)`)?
    attr-dict-with-keyword (`:` type($results)^)? $body
  }];
  let hasRegionVerifier = 1;
}

def Stream_TransferOp
    : Stream_Op<"async.transfer", [Pure, SameOperandsAndResultType]> {
  let summary = "Copies a value from one device to another";
  let description = [{
    `runner` is the device whose partition makes the copy: the source for a
    value that a dispatch of the same block computes, else the destination.

    The verifier guarantees:
    - T1: `from` and `to` differ, and `runner` is one of them.
  }];
  let arguments = (ins AnyStaticShapeTensor:$source, I64Attr:$from, I64Attr:$to,
                       I64Attr:$runner);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = [{
    $source `from` $from `to` $to `by` $runner attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
}

def Stream_BarrierOp
    : Stream_Op<"async.barrier", [Pure, SameOperandsAndResultType]> {
  let summary = "Ends its producer's partition; the result aliases `source`";
  let arguments = (ins AnyStaticShapeTensor:$source);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = "$source attr-dict `:` type($result)";
}

def Stream_CombinerOp : Stream_Op<"combiner", [IsolatedFromAbove]> {
  let summary = "The kernel with which the next collective reduces";
  let description = [{
    The body takes two pieces of the tensor, and combines them in one
    elementwise dispatch, whose result may overwrite the first piece. A target
    must not split that dispatch.
  }];
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "attr-dict-with-keyword $body";
}

#endif // WEIR_STREAM_STREAMOPS_TD
