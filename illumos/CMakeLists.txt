# SPDX-License-Identifier: MIT OR GPL-2.0-only
set(ILLUMOS_GATE "" CACHE PATH "The root of an illumos-gate checkout, whose headers the illumos code is then built with")
set(ILLUMOS_LD "" CACHE FILEPATH "illumos's linker, built for this system, with which the modules are then linked")

file(GLOB glue CONFIGURE_DEPENDS module.c os/*.c ibtf/*.c)
set(ILLUMOS_GLUE_SOURCES ${glue} PARENT_SCOPE)

set(header_flags -D_KERNEL -D_SYSCALL32 -D_SYSCALL32_IMPL -D_ELF64 -D_DDI_STRICT -Dsun -D__sun -D__SVR4)
if(ILLUMOS_GATE)
  set(gate ${ILLUMOS_GATE}/usr/src)
  if(NOT EXISTS ${gate}/uts/common/sys/ib/ibtl/ibti.h)
    message(FATAL_ERROR "ILLUMOS_GATE must be the folder that holds usr/src; ${ILLUMOS_GATE} has no IBTF headers")
  endif()
  set(not_linux -Ulinux -U__linux -U__linux__ -U__gnu_linux__ -nostdinc)
  list(APPEND header_flags ${not_linux} -isystem${gate}/uts/intel -isystem${gate}/uts/common
                           -isystem${CMAKE_CURRENT_SOURCE_DIR}/rpc/generated)
endif()
set(ILLUMOS_KERNEL_HEADER_FLAGS ${header_flags} PARENT_SCOPE)

set(RDMAPORT_ILLUMOS_ADDRESS "" CACHE STRING "This host's IP-over-InfiniBand address, for the self-test and the example")
if(CMAKE_SYSTEM_NAME STREQUAL "SunOS")
  set(native ON)
  set(ILLUMOS_LD /usr/bin/ld)
endif()
if(NOT native AND NOT ILLUMOS_GATE)
  add_custom_target(illumos-check
    COMMAND ${CMAKE_COMMAND} -E echo "illumos-check needs -DILLUMOS_GATE=DIR, the root of an illumos-gate checkout"
    COMMAND ${CMAKE_COMMAND} -E false VERBATIM)
  return()
elseif(NOT RDMAPORT_KERNEL_SUBSET_POSSIBLE)
  message(STATUS "illumos modules skipped: they need g++ on x86-64, without sanitizers")
  return()
endif()

set(c_flags ${RDMAPORT_KERNEL_CXX_FLAGS} ${RDMAPORT_illumos_FLAGS} -ffreestanding -D_ASM_INLINES -Wno-unused-parameter)
list(REMOVE_ITEM c_flags -fno-rtti -fno-threadsafe-statics)
set(subset ${PROJECT_BINARY_DIR}/kernel-subset)

# illumos_module(NAME [LAB] SOURCES c... [CXX subset-name...] [CONF driver.conf] NEEDS module...)
# Target NAME_module makes illumos/NAME in the build folder. Only illumos's own linker can make a module: without it,
# that is one object for illumos-check. A LAB module is made only on demand.
function(illumos_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "LAB" "CONF" "SOURCES;CXX;NEEDS")
  add_library(${name}_glue OBJECT EXCLUDE_FROM_ALL ${arg_SOURCES})
  set_target_properties(${name}_glue PROPERTIES
    POSITION_INDEPENDENT_CODE OFF C_VISIBILITY_PRESET default EXPORT_COMPILE_COMMANDS OFF)
  target_compile_options(${name}_glue PRIVATE ${c_flags} ${header_flags})
  target_compile_definitions(${name}_glue PRIVATE RDMAPORT_ILLUMOS_ADDRESS="${RDMAPORT_ILLUMOS_ADDRESS}")
  target_link_libraries(${name}_glue PRIVATE rdmaport_internal)

  set(inputs $<TARGET_OBJECTS:${name}_glue>)
  set(makers ${name}_glue)
  foreach(part IN LISTS arg_CXX)
    list(APPEND inputs ${subset}/${part}.illumos.o)
    list(APPEND makers ${part}_illumos)
  endforeach()
  set(output ${PROJECT_BINARY_DIR}/illumos/${name})
  if(arg_CONF)
    configure_file(${arg_CONF} ${output}.conf COPYONLY)
  endif()
  if(ILLUMOS_LD)
    if(NOT arg_LAB)
      set(by_default ALL)
    endif()
    list(TRANSFORM arg_NEEDS PREPEND -N)
    add_custom_target(${name}_module ${by_default} COMMAND ${ILLUMOS_LD} -ztype=kmod ${arg_NEEDS} -o ${output} ${inputs}
                      COMMAND_EXPAND_LISTS VERBATIM)
  else()
    add_custom_target(${name}_module
      COMMAND ${CMAKE_LINKER} -r -o ${output} ${inputs}
      COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-module ${ILLUMOS_GATE} ${output} ${arg_NEEDS}
      COMMAND_EXPAND_LISTS VERBATIM)
    add_dependencies(illumos-check ${name}_module)
  endif()
  add_dependencies(${name}_module ${makers})
  if(arg_LAB)
    add_dependencies(illumos-lab ${name}_module)
  elseif(NOT name STREQUAL rdmaport)
    add_dependencies(${name}_module rdmaport_module)
  endif()
endfunction()

if(NOT native)
  # The process library's C. Its C++ includes no system header.
  file(GLOB process_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/os/posix/*.c)
  add_library(illumos_process_check OBJECT EXCLUDE_FROM_ALL ${process_sources})
  set_target_properties(illumos_process_check PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=include
                  OUTPUT_VARIABLE compiler_headers OUTPUT_STRIP_TRAILING_WHITESPACE)
  target_compile_options(illumos_process_check PRIVATE ${not_linux} -Dsun -D__sun -D__SVR4 -D_REENTRANT
    -isystem${gate}/head -isystem${gate}/uts/common -isystem${gate}/uts/intel -isystem${compiler_headers})
  target_link_libraries(illumos_process_check PRIVATE rdmaport_internal)
  add_custom_target(illumos-check)
  add_dependencies(illumos-check illumos_process_check)
endif()

file(GLOB sockets CONFIGURE_DEPENDS ksocket/*.c)
illumos_module(rdmaport SOURCES ${glue} ${sockets} providers.c CXX rdmaport_shared iwarp
               NEEDS misc/ibtl misc/ibcm drv/ip misc/ksocket)
file(GLOB rds CONFIGURE_DEPENDS rds/*.c)
illumos_module(rdmaport_rds SOURCES ${rds} NEEDS misc/rdmaport fs/sockfs misc/ksocket)
file(GLOB rpc CONFIGURE_DEPENDS rpc/*.c)
illumos_module(rdmaport_rpc SOURCES ${rpc} NEEDS misc/rdmaport strmod/rpcmod)
illumos_module(rdmaport_adder SOURCES modules/adder.c ${PROJECT_SOURCE_DIR}/examples/adder.c NEEDS misc/rdmaport)
set(block initiator.c target.c ramdisk.c blocking.c)
list(TRANSFORM block PREPEND ${PROJECT_SOURCE_DIR}/examples/block/)
illumos_module(rdmaport_block SOURCES modules/block.c ${block} NEEDS misc/rdmaport)
if(RDMAPORT_TESTS)
  illumos_module(rdmaport_selftest SOURCES modules/selftest.c CXX contract_suites NEEDS misc/rdmaport)
endif()
if(ILLUMOS_LD AND RDMAPORT_TESTS)
  add_custom_target(illumos-lab)
  add_subdirectory(${PROJECT_SOURCE_DIR}/lab/illumos ${PROJECT_BINARY_DIR}/lab/illumos)
endif()
