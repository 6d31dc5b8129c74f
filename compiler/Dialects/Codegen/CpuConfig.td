//===- CpuConfig.td - How a CPU runs a dispatch ---------------------------===//

include "compiler/Dialects/Codegen/CodegenBase.td"

def Codegen_CpuEmitter : I32EnumAttr<"CpuEmitter", "which emitter runs", [
    I32EnumAttrCase<"Loop", 0, "loop">]> {
  let cppNamespace = "::weir::codegen";
  let genSpecializedAttr = 0;
}

def Codegen_CpuConfigAttr : AttrDef<Codegen_Dialect, "CpuConfig"> {
  let mnemonic = "cpu";
  let parameters = (ins EnumParameter<Codegen_CpuEmitter>:$emitter,
                        ArrayRefParameter<"int64_t">:$tile);
  let assemblyFormat = "`<` $emitter `,` `tile` `=` `[` $tile `]` `>`";
}
