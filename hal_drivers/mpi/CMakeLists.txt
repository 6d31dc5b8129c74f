# The driver opens the library at run time, so it needs only the header.
find_path(WEIR_MPI_INCLUDE_DIR mpi.h
  HINTS /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/openmpi/include
  PATH_SUFFIXES openmpi)
if(NOT WEIR_MPI_INCLUDE_DIR)
  message(STATUS "Leaving out MPI, since the headers of Open MPI were not found")
  return()
endif()

# For the programs that are MPI applications themselves.
find_library(WEIR_MPI_LIBRARY mpi HINTS ${WEIR_MPI_INCLUDE_DIR}/../lib)
add_library(weir_open_mpi INTERFACE)
target_include_directories(weir_open_mpi SYSTEM INTERFACE ${WEIR_MPI_INCLUDE_DIR})
target_link_libraries(weir_open_mpi INTERFACE ${WEIR_MPI_LIBRARY})

weir_library(weir_mpi_driver DEPENDS weir_hal ${CMAKE_DL_LIBS})
target_include_directories(weir_mpi_driver SYSTEM PRIVATE ${WEIR_MPI_INCLUDE_DIR})
target_compile_definitions(weir_mpi_driver INTERFACE WEIR_HAS_MPI)
target_link_libraries(weir_drivers PUBLIC weir_mpi_driver)
