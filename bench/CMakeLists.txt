# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The programs of `./run bench`, which builds them through the target `benchmarks`.
add_library(bench_rig STATIC EXCLUDE_FROM_ALL rig.c)
target_include_directories(bench_rig PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(bench_rig PUBLIC _GNU_SOURCE)
add_custom_target(benchmarks)
add_dependencies(benchmarks rdmaport_command)

function(add_benchmark name)
  add_executable(bench_${name} EXCLUDE_FROM_ALL ${name}.c)
  set_target_properties(bench_${name} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(bench_${name} PRIVATE bench_rig ${ARGN})
  add_dependencies(benchmarks bench_${name})
endfunction()

add_benchmark(tcp)
add_benchmark(crowd rdmaport)
find_package(PkgConfig)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(tirpc QUIET IMPORTED_TARGET libtirpc)
endif()
if(tirpc_FOUND)
  add_benchmark(tirpc PkgConfig::tirpc)
endif()
