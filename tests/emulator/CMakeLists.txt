# The engine's GPU sources, unchanged, over this folder's cuda_runtime.h.
set(kernels ${RATCHET_GPU_SOURCES})
list(FILTER kernels INCLUDE REGEX "\\.cu$")
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)

add_extension(_emulated_gpu ratchet_engine
  ${PROJECT_SOURCE_DIR}/csrc/gpu_module.cc ${RATCHET_GPU_SOURCES} blocks.cc controls.cc runtime.cc
)
target_include_directories(_emulated_gpu BEFORE PRIVATE .)
target_compile_definitions(_emulated_gpu PRIVATE RATCHET_GPU_MODULE=_emulated_gpu)
