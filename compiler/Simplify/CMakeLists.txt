weir_stage(weir_simplify DEPENDS weir_analysis)
