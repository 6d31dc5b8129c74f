weir_stage(weir_import DEPENDS weir_dialects)
