# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The hooks are for glibc's names, on a system where each has one layout.
include(CheckSymbolExists)
check_symbol_exists(__GLIBC__ features.h RDMAPORT_HAVE_GLIBC)
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT RDMAPORT_HAVE_GLIBC OR NOT CMAKE_SIZEOF_VOID_P EQUAL 8)
  return()
endif()

# The device without the hooks, which is how the fuzzer has it.
file(GLOB device_sources CONFIGURE_DEPENDS *.cc cm/*.cc)
add_library(run_device OBJECT ${device_sources})
target_compile_options(run_device PRIVATE -fno-exceptions)
target_link_libraries(run_device PUBLIC rdmaport_internal)
rdmaport_unify(run_device)

# A sanitizer's runtime must come first in a program, so a library that needs one cannot be preloaded.
if(RDMAPORT_SANITIZE)
  return()
endif()
file(GLOB preload_sources CONFIGURE_DEPENDS preload/*.cc)
add_library(rdmaport_run MODULE ${preload_sources} ${PROJECT_SOURCE_DIR}/soft/sim/profiles.cc)
set_target_properties(rdmaport_run PROPERTIES OUTPUT_NAME rdmaport-run LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  VISIBILITY_INLINES_HIDDEN ON LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/preload/exports.map)
# A hook gets null pointers that the C library's headers say cannot be.
target_compile_options(rdmaport_run PRIVATE -fno-exceptions -fno-delete-null-pointer-checks -U_FORTIFY_SOURCE)
# The program may have another C++ library, or none.
target_link_options(rdmaport_run PRIVATE -static-libstdc++ -static-libgcc
  LINKER:--exclude-libs,ALL,--gc-sections,--no-undefined,-z,now,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/preload/exports.map)
target_link_libraries(rdmaport_run PRIVATE run_device shm_model Threads::Threads ${CMAKE_DL_LIBS})
rdmaport_unify(rdmaport_run)
set_source_files_properties(preload/loader_hooks.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS "-O2;-foptimize-sibling-calls;-fno-profile-arcs")
