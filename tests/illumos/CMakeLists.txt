# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The illumos modules, unchanged, on a model of the DDI and IBTF. The model needs a Linux process around it.
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  return()
endif()

add_library(illumos_model_headers INTERFACE)
if(ILLUMOS_GATE)
  target_compile_options(illumos_model_headers INTERFACE ${ILLUMOS_KERNEL_HEADER_FLAGS})
else()
  set(stand_ins ${CMAKE_CURRENT_BINARY_DIR}/include)
  foreach(header atomic buf cmn_err cpuvar ddi disp errno kmem kstat ksynch list modctl netstack null random stdbool
                 socket stddef stream sunddi types uio ../inet/ip ../netinet/in)
    file(CONFIGURE OUTPUT ${stand_ins}/sys/${header}.h CONTENT "#include \"tests/illumos/declarations/ddi.h\"\n")
  endforeach()
  foreach(header ibti ibvti)
    file(CONFIGURE OUTPUT ${stand_ins}/sys/ib/ibtl/${header}.h
         CONTENT "#include \"tests/illumos/declarations/ibtf.h\"\n")
  endforeach()
  target_compile_options(illumos_model_headers INTERFACE -D_KERNEL -nostdinc -I${stand_ins})
endif()
target_compile_options(illumos_model_headers INTERFACE -ffreestanding -Wno-unused-parameter -O1)
target_compile_definitions(illumos_model_headers INTERFACE RDMAPORT_ILLUMOS_ADDRESS="")
target_link_libraries(illumos_model_headers INTERFACE rdmaport_internal)

# Each module's entry points get its name, as one process holds them all.
function(illumos_model_module name)
  add_library(illumos_model_${name} OBJECT ${ARGN})
  target_compile_definitions(illumos_model_${name} PRIVATE _init=${name}_init _fini=${name}_fini _info=${name}_info)
  target_link_libraries(illumos_model_${name} PRIVATE illumos_model_headers)
endfunction()

illumos_model_module(rdmaport ${ILLUMOS_GLUE_SOURCES})
illumos_model_module(selftest ${PROJECT_SOURCE_DIR}/illumos/modules/selftest.c)
illumos_model_module(adder ${PROJECT_SOURCE_DIR}/illumos/modules/adder.c ${PROJECT_SOURCE_DIR}/examples/adder.c)

file(GLOB model_sources CONFIGURE_DEPENDS model/*.c)
add_library(illumos_model OBJECT ${model_sources} misuse.c native_client.c rds_rdma.c
                                 ${PROJECT_SOURCE_DIR}/examples/adder_ibtf.c)
target_link_libraries(illumos_model PRIVATE illumos_model_headers)

add_executable(illumos_test model/host.cc rig.cc rule_test.cc module_test.cc connection_test.cc key_test.cc
                            close_test.cc datagram_test.cc fault_test.cc)
target_compile_options(illumos_test PRIVATE -O0)
rdmaport_unify(illumos_test)
target_link_libraries(illumos_test PRIVATE test_main rdmaport_shared_code contract_suites illumos_model
                                           illumos_model_rdmaport illumos_model_selftest illumos_model_adder)
foreach(group Rules Module Suites Connections Keys Closing Datagrams HotPlug Faults)
  string(TOLOWER ${group} name)
  add_test(NAME illumos_${name} COMMAND illumos_test -sg ${group})
  set_tests_properties(illumos_${name} PROPERTIES TIMEOUT 600 LABELS threaded)
endforeach()
set_tests_properties(illumos_faults PROPERTIES COST 1000) # the longest of all, so it starts first
add_dependencies(threaded_tests illumos_test)

rdmaport_test(illumos_rpc_header_test rpc_header_test.cc ${PROJECT_SOURCE_DIR}/illumos/rpc/header.c)

if(RDMAPORT_KERNEL_SUBSET AND RDMAPORT_KERNEL_SUBSET_POSSIBLE)
  add_test(NAME illumos_small_copies COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/small-copies
                                             ${PROJECT_BINARY_DIR}/kernel-subset/rdmaport_shared.illumos.o)
endif()

if(ILLUMOS_GATE AND NOT RDMAPORT_SANITIZE)
  add_library(illumos_unloadable OBJECT unloadable.c)
  add_dependencies(illumos_test illumos_unloadable)
  add_test(NAME illumos_check_refuses
           COMMAND ${PROJECT_SOURCE_DIR}/illumos/check-module ${ILLUMOS_GATE} $<TARGET_OBJECTS:illumos_unloadable>)
  set_tests_properties(illumos_check_refuses PROPERTIES FAIL_REGULAR_EXPRESSION "kmem_free" PASS_REGULAR_EXPRESSION
    "defines ibt_attach.*defines kmem_slab_create.*is WEAK.*_init is missing.*R_X86_64_TLS.*section .tbss")
endif()
