weir_test(weir-io-test weir_io)
