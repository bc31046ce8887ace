# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Static, so that the command can be copied to a machine without Boost.
set(Boost_USE_STATIC_LIBS ON)
find_package(Boost 1.81 REQUIRED COMPONENTS json program_options)

file(GLOB command_sources CONFIGURE_DEPENDS *.cc */*.cc)
add_executable(rdmaport_command ${command_sources} ${PROJECT_SOURCE_DIR}/linux/run/settings.cc)
set_target_properties(rdmaport_command PROPERTIES OUTPUT_NAME rdmaport RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_definitions(rdmaport_command PRIVATE RDMAPORT_VERSION="${PROJECT_VERSION}")
# `run` finds its library from where the command is, so an installed tree can be moved.
include(GNUInstallDirs)
file(RELATIVE_PATH run_library_folder ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/rdmaport)
target_compile_definitions(rdmaport_command PRIVATE RDMAPORT_RUN_LIBRARY_FOLDER="${run_library_folder}")
if(TARGET rdmaport_run)
  add_dependencies(rdmaport_command rdmaport_run)
endif()
# The library does the work, and optimising Boost's templates further doubles the time to build.
target_compile_options(rdmaport_command PRIVATE -O1)
rdmaport_unify(rdmaport_command)
target_link_libraries(rdmaport_command PRIVATE rdmaport_echo Boost::json Boost::program_options)
