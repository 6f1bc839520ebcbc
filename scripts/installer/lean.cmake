# Read inside llama.cpp's project, where a plain variable hides one that llama-cpp-python forces.

# Half of the compile, and never loaded.
set(LLAMA_BUILD_COMMON OFF)

if(NOT "$ENV{CMAKE_ARGS}" MATCHES "-DGGML_METAL=ON")
    set(GGML_METAL OFF)
endif()
