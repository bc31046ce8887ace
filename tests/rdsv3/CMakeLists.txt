# SPDX-License-Identifier: MIT OR GPL-2.0-only
rdmaport_test(rds_test socket_test.cc recovery_test.cc rdma_test.cc pages_test.cc afrds_test.cc scripted_peer.cc wire_test.cc)
rdmaport_threaded(rds_test)

# The two ends of the lab's RDS scenarios.
add_executable(rds-agent lab/agent.cc lab/agent_main.cc)
target_link_libraries(rds-agent PRIVATE rdmaport rdmaport_internal)
rdmaport_kernel_subset(rds_agent EXPORTS "rds_agent_*" SOURCES lab/agent.cc)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_library(rds_linux_socket OBJECT lab/linux_socket.cc)
  target_compile_options(rds_linux_socket PUBLIC -O1)
  target_include_directories(rds_linux_socket PUBLIC ${PROJECT_SOURCE_DIR})
  add_executable(rds-linux-peer lab/linux_peer.cc)
  add_executable(rds-socket-agent lab/socket_agent.cc)
  target_link_libraries(rds-linux-peer PRIVATE rds_linux_socket)
  target_link_libraries(rds-socket-agent PRIVATE rds_linux_socket)
endif()
