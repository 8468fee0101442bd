# libratchet: the engine behind its C header, and all that `cmake --install` installs.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# The tests link the same objects with their CUDA emulator.
add_library(ratchet_c OBJECT src/c/images.cc src/c/owned_report.cc src/c/ratchet.cc)
target_compile_definitions(ratchet_c PRIVATE RATCHET_VERSION="${PROJECT_VERSION}")
target_compile_options(ratchet_c PRIVATE -Wall -Wextra)
target_include_directories(ratchet_c PRIVATE include)
target_link_libraries(ratchet_c PUBLIC ratchet_engine)
set_target_properties(ratchet_c PROPERTIES
  POSITION_INDEPENDENT_CODE ON
  CXX_VISIBILITY_PRESET hidden
)

add_library(ratchet SHARED)
add_library(ratchet::ratchet ALIAS ratchet)
target_include_directories(ratchet INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(ratchet PRIVATE ratchet_c)
if(TARGET ratchet_gpu)
  target_link_libraries(ratchet PRIVATE ratchet_gpu)
else()
  target_sources(ratchet PRIVATE src/c/no_cuda.cc)
endif()
target_link_options(ratchet PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)
set_target_properties(ratchet PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ratchet)
install(TARGETS ratchet EXPORT ratchet INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/ratchet.h TYPE INCLUDE)
install(EXPORT ratchet NAMESPACE ratchet:: FILE ratchet-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(ratchet-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/ratchet-config-version.cmake DESTINATION ${package_dir})

# Relative, so that it holds for any --prefix.
file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/ratchet.pc.in ratchet.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/ratchet.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(data ../LICENSE)
if(RATCHET_BUNDLE_MODELS)
  list(APPEND data ../models/NOTICE.md ../models/starter.ratchet ../models/hierarchical.ratchet)
endif()
# Optional, since engine/ may have been copied out of the repository.
install(FILES ${data} DESTINATION ${CMAKE_INSTALL_DATADIR}/ratchet OPTIONAL)
