# SPDX-License-Identifier: MIT OR GPL-2.0-only
get_target_property(definitions rdmaport COMPILE_DEFINITIONS)
if(NOT RP_HAVE_VERBS IN_LIST definitions)
  return()
endif()

# The provider on a model of libibverbs and librdmacm.
rdmaport_test(verbs_test card_cm.cc card_verbs.cc handshake_test.cc key_test.cc queue_test.cc)
rdmaport_threaded(verbs_test)

# These need a device and delete it, so only the lab runs them (lab/scenarios/verbs.sh).
add_executable(verbs_lab_test address_test.cc domain_test.cc lifetime_test.cc limit_test.cc removal_test.cc siw_test.cc)
target_compile_options(verbs_lab_test PRIVATE -O0)
target_link_libraries(verbs_lab_test PRIVATE test_main rdmaport)

add_executable(many_connections many_connections.cc)
target_link_libraries(many_connections PRIVATE contract_suites rdmaport rdmaport_internal)
