weir_dialect(Stream stream)
weir_stage(weir_stream DEPENDS weir_fusion)
