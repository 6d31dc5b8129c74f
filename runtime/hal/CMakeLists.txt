find_package(Threads REQUIRED)
weir_library(weir_hal DEPENDS weir_base Threads::Threads)
# These files run only at load, or beside a network, so their size matters most.
weir_optimise(-Oz Clique.cpp Communicator.cpp Driver.cpp Remote.cpp Requirements.cpp Watchdog.cpp)
# These files check and signal every submission, so their speed matters most.
weir_optimise(-O2 Device.cpp Timeline.cpp)
