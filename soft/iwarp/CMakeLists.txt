# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The engine stands alone, so that tests can drive it with bytes.
add_library(iwarp_engine OBJECT crc32c.cc keys.cc mpa.cc receiver.cc stream.cc terminate.cc transmitter.cc)
target_compile_options(iwarp_engine PRIVATE -fno-exceptions -fno-rtti)
target_link_libraries(iwarp_engine PUBLIC rdmaport_internal)
rdmaport_unify(iwarp_engine)

target_sources(rdmaport PRIVATE $<TARGET_OBJECTS:iwarp_engine>
  descriptors.c endpoint.c handshake.c linger.c listener.c liveness.c pcapng.c provider.c shared.cc socket.c
  startup.c tap.c tcp.c transfer.c)
target_compile_definitions(rdmaport PRIVATE RP_HAVE_IWARP)
