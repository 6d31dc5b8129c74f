weir_test(weir-collectives-test weir_collectives)
