weir_stage(weir_spmd DEPENDS weir_cost weir_extents)
