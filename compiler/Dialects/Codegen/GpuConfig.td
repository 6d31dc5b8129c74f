//===- GpuConfig.td - How a GPU runs a dispatch ---------------------------===//

include "compiler/Dialects/Codegen/CodegenBase.td"

def Codegen_GpuEmitter : I32EnumAttr<"GpuEmitter", "which emitter runs", [
    I32EnumAttrCase<"Loop", 0, "loop">]> {
  let cppNamespace = "::weir::codegen";
  let genSpecializedAttr = 0;
}

def Codegen_GpuConfigAttr : AttrDef<Codegen_Dialect, "GpuConfig"> {
  let mnemonic = "gpu";
  let parameters = (ins EnumParameter<Codegen_GpuEmitter>:$emitter,
                        ArrayRefParameter<"int64_t">:$tile);
  let assemblyFormat = "`<` $emitter `,` `tile` `=` `[` $tile `]` `>`";
}
