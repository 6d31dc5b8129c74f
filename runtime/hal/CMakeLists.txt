find_package(Threads REQUIRED)
weir_library(weir_hal DEPENDS weir_base Threads::Threads)
