# SPDX-License-Identifier: MIT OR GPL-2.0-only
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(iwarp_code OBJECT ${sources})
target_compile_options(iwarp_code PRIVATE -fno-exceptions -fno-rtti)
target_link_libraries(iwarp_code PUBLIC rdmaport_internal)
rdmaport_unify(iwarp_code)
target_sources(rdmaport PRIVATE $<TARGET_OBJECTS:iwarp_code>)

# A provider, so it stands below the seam: it calls the core, and the system's sockets.
rdmaport_kernel_subset(iwarp EXPORTS core_iwarp_provider SOURCES ${sources}
  IMPORTS "os_(panic|has_crc32_instruction|sockets?_.*)|core_.*|rp_.*")
