weir_test(weir-topology-test weir_topology weir_drivers)
