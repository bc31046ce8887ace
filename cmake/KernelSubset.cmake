# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Compiles C++ as each kernel would, prelinks it, and fails the build on anything that a kernel could not load.
# The flags are those of x86-64; on other targets, and in sanitized builds, the check says that it is skipped.

set(RDMAPORT_KERNEL_CXX_FLAGS
  -O2 -fno-exceptions -fno-rtti -fno-threadsafe-statics -fno-gnu-unique -fno-pic -fno-pie -mcmodel=kernel -mno-red-zone
  -mno-mmx -mno-sse -fno-asynchronous-unwind-tables -fstack-protector-strong -mindirect-branch=thunk-extern
  -mindirect-branch-register -Wframe-larger-than=1024)
# The module's own build inherits the flags of the kernel at hand. These are Debian's for 6.12.
set(RDMAPORT_linux_FLAGS
  -mno-80387 -mno-fp-ret-in-387 -mpreferred-stack-boundary=3 -mfunction-return=thunk-extern -fcf-protection=branch
  -fno-jump-tables -funsigned-char -fshort-wchar -fno-delete-null-pointer-checks -fno-strict-overflow -fconserve-stack
  -iquote${PROJECT_SOURCE_DIR}/linux/kernel)
set(RDMAPORT_illumos_FLAGS
  -fno-omit-frame-pointer -fno-optimize-sibling-calls -fcf-protection=none -mstack-protector-guard=global
  -fno-shrink-wrap -fno-reorder-functions -fno-reorder-blocks-and-partition -fno-aggressive-loop-optimizations
  -iquote${PROJECT_SOURCE_DIR}/illumos/os)

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|i386|i86pc)$"
   AND CMAKE_SIZEOF_VOID_P EQUAL 8 AND NOT RDMAPORT_SANITIZE)
  set(RDMAPORT_KERNEL_SUBSET_POSSIBLE ON)
else()
  message(STATUS "Kernel subset check skipped: it needs g++ on x86-64, without sanitizers")
endif()
# The prelink needs GNU binutils, which illumos installs beside its own tools.
if(CMAKE_SYSTEM_NAME STREQUAL "SunOS")
  set(CMAKE_LINKER gld)
  set(CMAKE_NM gnm)
  set(CMAKE_OBJCOPY gobjcopy)
endif()
option(RDMAPORT_KERNEL_SUBSET "Check kernel-subset code in every build" ${PROJECT_IS_TOP_LEVEL})

# rdmaport_kernel_subset(NAME [EXPORTS pattern...] [IMPORTS regex] [ON_DEMAND] [SOURCES] source...)
# For each KERNEL of linux and illumos, target NAME_KERNEL makes ${PROJECT_BINARY_DIR}/kernel-subset/NAME.KERNEL.o.
# Only EXPORTS stay global (all, if none is given). IMPORTS is what it may call; the default is the public API.
function(rdmaport_kernel_subset name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "ON_DEMAND" "IMPORTS" "EXPORTS;SOURCES")
  if(NOT RDMAPORT_KERNEL_SUBSET_POSSIBLE)
    return()
  endif()
  if(NOT arg_IMPORTS)
    set(arg_IMPORTS "rp_.*|echo_.*|os_panic")
  endif()
  if(RDMAPORT_KERNEL_SUBSET AND NOT arg_ON_DEMAND)
    set(by_default ALL)
  endif()
  list(TRANSFORM arg_EXPORTS PREPEND "--keep-global-symbol=")
  set(folder ${PROJECT_BINARY_DIR}/kernel-subset)
  file(MAKE_DIRECTORY ${folder})

  foreach(kernel linux illumos)
    set(objects ${name}_${kernel}_objects)
    add_library(${objects} OBJECT EXCLUDE_FROM_ALL ${arg_SOURCES} ${arg_UNPARSED_ARGUMENTS})
    set_target_properties(${objects} PROPERTIES POSITION_INDEPENDENT_CODE OFF EXPORT_COMPILE_COMMANDS OFF)
    target_compile_options(${objects} PRIVATE ${RDMAPORT_KERNEL_CXX_FLAGS} ${RDMAPORT_${kernel}_FLAGS})
    target_link_libraries(${objects} PRIVATE rdmaport_internal)
    rdmaport_unify(${objects})

    set(output ${folder}/${name}.${kernel}.o)
    set(scripts ${PROJECT_SOURCE_DIR}/cmake)
    add_custom_command(OUTPUT ${output}
      COMMAND ${CMAKE_LINKER} -r --force-group-allocation -T ${scripts}/prelink.lds -o ${output}.unchecked
              $<TARGET_OBJECTS:${objects}>
      COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DOBJECT=${output}.unchecked -DIMPORTS=${arg_IMPORTS}
              -P ${scripts}/CheckSymbols.cmake
      COMMAND ${CMAKE_OBJCOPY} --wildcard ${arg_EXPORTS} ${output}.unchecked ${output}
      DEPENDS ${objects} $<TARGET_OBJECTS:${objects}> ${scripts}/prelink.lds ${scripts}/CheckSymbols.cmake
      COMMENT "Checking ${name} against the ${kernel} kernel subset"
      COMMAND_EXPAND_LISTS VERBATIM)
    add_custom_target(${name}_${kernel} ${by_default} DEPENDS ${output})
  endforeach()
endfunction()

# Shared code may call the seam (os/os.h, os/probes.h) and nothing else.
rdmaport_kernel_subset(rdmaport_shared EXPORTS "rp_*" "core_*" SOURCES ${RDMAPORT_SHARED_SOURCES}
  IMPORTS "os_.*|rp_(log|clock_ns|mutex_.*)|(rpk|__dtrace)_probe_.*")
