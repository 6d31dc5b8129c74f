weir_dialect(Fusion fusion)
weir_tablegen(FusionOps.td FusionAttrs.h.inc -gen-attrdef-decls)
weir_tablegen(FusionOps.td FusionAttrs.cpp.inc -gen-attrdef-defs)
weir_stage(weir_fusion DEPENDS weir_import)
