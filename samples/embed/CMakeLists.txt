# A project of its own, which Weir's build also includes.
cmake_minimum_required(VERSION 3.25)
project(Embed LANGUAGES C)

if(NOT TARGET Weir::weir)
  find_package(Weir 0.1 REQUIRED)
endif()
add_executable(sample-embed main.c)
target_link_libraries(sample-embed PRIVATE Weir::weir)
