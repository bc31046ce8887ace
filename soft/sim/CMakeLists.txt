# SPDX-License-Identifier: MIT OR GPL-2.0-only
file(GLOB sim_sources CONFIGURE_DEPENDS *.cc)
add_library(rdmaport_simulator OBJECT ${sim_sources})
# It only ever runs tests, and optimising it further costs more time to build than it saves.
# It keeps RTTI: it shares the C++ library's templates with its callers, and UBSan checks their types.
target_compile_options(rdmaport_simulator PRIVATE -fno-exceptions -O1)
target_link_libraries(rdmaport_simulator PUBLIC rdmaport_internal)
rdmaport_unify(rdmaport_simulator)

target_sources(rdmaport PRIVATE $<TARGET_OBJECTS:rdmaport_simulator>)
