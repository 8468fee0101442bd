# Finds nlohmann/json: PyPI's where a Python has it, and otherwise the system's. A cached path may
# be gone, because pip's isolated builds install it somewhere new each time.
if(NOT EXISTS "${NLOHMANN_JSON_INCLUDE_DIR}")
  unset(NLOHMANN_JSON_INCLUDE_DIR CACHE)
endif()
set(python python3)
if(Python_EXECUTABLE)
  set(python ${Python_EXECUTABLE})
endif()
execute_process(
  COMMAND ${python} -c "import nlohmann_json; print(*nlohmann_json.__path__, end='/include')"
  OUTPUT_VARIABLE json_from_pypi
  ERROR_QUIET
)
find_path(NLOHMANN_JSON_INCLUDE_DIR nlohmann/json.hpp HINTS ${json_from_pypi})
if(NOT NLOHMANN_JSON_INCLUDE_DIR)
  message(FATAL_ERROR "nlohmann/json.hpp was not found. Install nlohmann-json3-dev, or give the "
                      "folder that holds nlohmann/ as -DNLOHMANN_JSON_INCLUDE_DIR.")
endif()
