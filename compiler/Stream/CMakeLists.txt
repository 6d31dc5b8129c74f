weir_stage(weir_stream DEPENDS weir_cost)
