weir_stage(weir_fusion DEPENDS weir_analysis)
