# SPDX-License-Identifier: MIT OR GPL-2.0-only
rdmaport_test(rds_test socket_test.cc recovery_test.cc rdma_test.cc pages_test.cc afrds_test.cc scripted_peer.cc wire_test.cc)
rdmaport_threaded(rds_test)

# The two ends of the lab's RDS scenarios.
add_executable(rds-agent lab/agent.cc lab/agent_main.cc)
target_link_libraries(rds-agent PRIVATE rdmaport rdmaport_internal)
rdmaport_kernel_subset(rds_agent EXPORTS "rds_agent_*" SOURCES lab/agent.cc)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_executable(rds-linux-peer lab/linux_peer.cc lab/linux_socket.cc)
  target_compile_options(rds-linux-peer PRIVATE -O1)
  target_include_directories(rds-linux-peer PRIVATE ${PROJECT_SOURCE_DIR})
endif()
