# Read inside llama.cpp's project, where a plain variable hides one that llama-cpp-python forces.

# Half of the compile, and never loaded.
set(LLAMA_BUILD_COMMON OFF)

if(NOT "$ENV{CMAKE_ARGS}" MATCHES "-DGGML_METAL=ON")
    set(GGML_METAL OFF)
endif()

# The arithmetic is in ggml, which keeps its full optimization. Of the rest, only these files run for
# each token or pixel; most is loaders, and the graphs of other models.
function(optimize_less target folder)
    list(TRANSFORM ARGN PREPEND ${CMAKE_SOURCE_DIR}/vendor/llama.cpp/${folder}/)
    target_compile_options(${target} PRIVATE -O1)
    set_property(SOURCE ${ARGN} TARGET_DIRECTORY ${target} APPEND PROPERTY COMPILE_OPTIONS -O3)
endfunction()

if(NOT MSVC)
    cmake_language(DEFER DIRECTORY ${CMAKE_SOURCE_DIR} CALL optimize_less llama src
        llama-batch.cpp llama-context.cpp llama-graph.cpp llama-kv-cache.cpp
        llama-memory-recurrent.cpp llama-quant.cpp llama-vocab.cpp unicode.cpp)
    cmake_language(DEFER DIRECTORY ${CMAKE_SOURCE_DIR} CALL optimize_less mtmd tools/mtmd
        mtmd-image.cpp mtmd-subcontext.cpp)
endif()
