weir_stage(weir_analysis DEPENDS weir_dialects)
