# Builds report.c against an installed libratchet.
cmake_minimum_required(VERSION 3.22)
project(report LANGUAGES C)

find_package(ratchet 0.1 REQUIRED)
add_executable(report report.c)
target_link_libraries(report PRIVATE ratchet::ratchet)
