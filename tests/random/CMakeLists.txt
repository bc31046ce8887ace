# SPDX-License-Identifier: MIT OR GPL-2.0-only
add_executable(random_api random_api.cc)
target_compile_options(random_api PRIVATE -O0)
target_link_libraries(random_api PRIVATE rdmaport Threads::Threads)
add_test(NAME random_api COMMAND random_api)
rdmaport_threaded(random_api)
