# SPDX-License-Identifier: MIT OR GPL-2.0-only
# A C project that builds rdmaport as part of itself. test_install.py gives it REPOSITORY.
cmake_minimum_required(VERSION 3.25)
project(fetcher LANGUAGES C)
enable_testing()

include(FetchContent)
FetchContent_Declare(rdmaport GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
FetchContent_MakeAvailable(rdmaport)

add_executable(loopback ${rdmaport_SOURCE_DIR}/examples/loopback/loopback.c)
target_link_libraries(loopback PRIVATE rdmaport::rdmaport)
install(TARGETS loopback)
