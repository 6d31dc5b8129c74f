weir_stage(weir_extents DEPENDS weir_analysis)
