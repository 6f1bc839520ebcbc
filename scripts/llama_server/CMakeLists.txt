# llama-server alone, linked to the libraries that are installed, so that llama.cpp is compiled once
# and both sides of a comparison run the same build.
cmake_minimum_required(VERSION 3.21)
project(llama-server C CXX)

set(PROJECT_SOURCE_DIR ${LLAMA_SOURCE})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(LLAMA_BUILD_COMMON ON)
set(LLAMA_SUBPROCESS ON)
set(LLAMA_VERSION_BASE 0)
set(LLAMA_VERSION_MAJOR 0)
set(LLAMA_BUILD_NUMBER 0)
list(APPEND CMAKE_MODULE_PATH ${LLAMA_SOURCE}/cmake)
include(license)

function(llama_add_compile_flags) # only warnings and sanitizers
endfunction()

function(installed name headers)
    find_library(${name}_file ${name} PATHS ${CMAKE_BINARY_DIR}/bin NO_DEFAULT_PATH REQUIRED)
    add_library(${name} INTERFACE)
    target_include_directories(${name} INTERFACE ${LLAMA_SOURCE}/${headers})
    target_link_libraries(${name} INTERFACE ${${name}_file} ${ARGN})
endfunction()

installed(ggml-base ggml/include)
installed(ggml ggml/include ggml-base)
installed(llama include ggml)
installed(mtmd tools/mtmd llama)

foreach(part vendor common ui/apps/chat tools/server)
    add_subdirectory(${LLAMA_SOURCE}/${part} ${part})
endforeach()
