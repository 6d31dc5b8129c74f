find_package(GTest REQUIRED)
weir_test(weir_analysis_test weir_analysis)
