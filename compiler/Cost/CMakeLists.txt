weir_stage(weir_cost DEPENDS weir_analysis)
