# SPDX-License-Identifier: MIT OR GPL-2.0-only
if(NOT TARGET shm_model)
  return()
endif()
rdmaport_test(shm_test datagram_test.cc peer_test.cc port_test.cc)

# The whole contract, with nothing skipped: on each kind of fabric, with each way of copying, and each family.
function(shm_contract name address)
  add_test(NAME shm_contract_${name} COMMAND rdmaport-contract shm ${address} 127.1.0.1)
  set_tests_properties(shm_contract_${name} PROPERTIES TIMEOUT 300 ENVIRONMENT "${ARGN}"
                                                       FAIL_REGULAR_EXPRESSION "SKIP (provider|threads|traffic)/")
endfunction()
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fabric)
shm_contract(default 127.0.0.1 RDMAPORT_FABRIC=)
shm_contract(named_and_staged ::1 RDMAPORT_FABRIC=${CMAKE_CURRENT_BINARY_DIR}/fabric RDMAPORT_FABRIC_COPY=staged)
