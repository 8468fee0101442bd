cmake_minimum_required(VERSION 3.22)
project(ratchet_trt LANGUAGES CXX)

option(RATCHET_BUNDLE_MODELS "Install the bundled models, whose licence is non-commercial" ON)

set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

# PyPI's nlohmann-json, where it is installed; otherwise the engine finds the system's. The path is
# looked up each time because an isolated build installs it somewhere new.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import nlohmann_json; print(*nlohmann_json.__path__, end='/include')"
  OUTPUT_VARIABLE json_from_pypi
  ERROR_QUIET
)
if(json_from_pypi)
  set(NLOHMANN_JSON_INCLUDE_DIR ${json_from_pypi} CACHE PATH "Holds nlohmann/json.hpp" FORCE)
endif()
add_subdirectory(engine)

pybind11_add_module(_engine NO_EXTRAS csrc/module.cc)
target_compile_options(_engine PRIVATE -Wall -Wextra)
target_link_libraries(_engine PRIVATE ratchet_engine)
install(TARGETS _engine DESTINATION ratchet_trt)

if(RATCHET_BUNDLE_MODELS)
  install(DIRECTORY models DESTINATION ratchet_trt)
endif()
