weir_stage(weir_commands DEPENDS weir_analysis)
