find_program(WEIR_FLATC flatc REQUIRED)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/Module_generated.h)
add_custom_command(OUTPUT ${generated}
  COMMAND ${WEIR_FLATC} --cpp --cpp-std c++17 --scoped-enums --gen-object-api
          -o ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/Module.fbs
  DEPENDS Module.fbs)
add_library(weir_schema INTERFACE ${generated})
target_link_libraries(weir_schema INTERFACE weir_headers)
