# SPDX-License-Identifier: MIT OR GPL-2.0-only
file(GLOB echo_sources CONFIGURE_DEPENDS *.cc)
add_library(rdmaport_echo STATIC ${echo_sources})
target_compile_options(rdmaport_echo PRIVATE -fno-exceptions -fno-rtti)
target_link_libraries(rdmaport_echo PUBLIC rdmaport rdmaport_internal)
rdmaport_unify(rdmaport_echo)
