# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The libraries that users link: rdmaport::shared and rdmaport::static. Both hold one object, which is the archive
# `rdmaport` with every name but the API's made local. A user's own os_panic or core_free then cannot collide with ours.

set(sealed ${PROJECT_BINARY_DIR}/rdmaport.o)
add_custom_command(OUTPUT ${sealed}
  COMMAND ${CMAKE_COMMAND} -DLINKER=${CMAKE_LINKER} -DNM=${CMAKE_NM} -DOBJCOPY=${CMAKE_OBJCOPY}
          -DARCHIVE=$<TARGET_FILE:rdmaport> -DOUTPUT=${sealed} -P ${CMAKE_CURRENT_LIST_DIR}/Seal.cmake
  DEPENDS rdmaport ${CMAKE_CURRENT_LIST_DIR}/Seal.cmake
  COMMENT "Hiding all but the API"
  VERBATIM)
add_custom_target(rdmaport_sealed DEPENDS ${sealed})

# What the object needs of the system, as a C program must name it. The C++ library serves the simulator and shm.
set(RDMAPORT_SYSTEM_LIBRARIES pthread stdc++)
if(CMAKE_SYSTEM_NAME STREQUAL "SunOS")
  list(APPEND RDMAPORT_SYSTEM_LIBRARIES socket nsl)
endif()
get_target_property(definitions rdmaport COMPILE_DEFINITIONS)
if(RP_HAVE_VERBS IN_LIST definitions)
  set(RDMAPORT_VERBS_LIBRARIES rdmacm ibverbs)
  set(found_libraries ${RDMACM_LIBRARY} ${IBVERBS_LIBRARY})
endif()

foreach(kind shared static)
  string(TOUPPER ${kind} type)
  set(target rdmaport_${kind}_library)
  add_library(${target} ${type} ${sealed})
  add_library(rdmaport::${kind} ALIAS ${target})
  add_dependencies(${target} rdmaport_sealed)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME rdmaport EXPORT_NAME ${kind} LINKER_LANGUAGE C
                                             EXCLUDE_FROM_ALL $<NOT:$<BOOL:${RDMAPORT_INSTALL}>>)
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${target} PRIVATE ${RDMAPORT_SYSTEM_LIBRARIES} "$<BUILD_INTERFACE:${found_libraries}>"
                                          "$<INSTALL_INTERFACE:${RDMAPORT_VERBS_LIBRARIES}>")
endforeach()

set_target_properties(rdmaport_shared_library PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  set(versions ${PROJECT_SOURCE_DIR}/packaging/rdmaport.map)
  target_link_options(rdmaport_shared_library PRIVATE LINKER:--version-script=${versions} LINKER:--as-needed)
  set_target_properties(rdmaport_shared_library PROPERTIES LINK_DEPENDS ${versions})
endif()

if(BUILD_SHARED_LIBS)
  add_library(rdmaport::rdmaport ALIAS rdmaport_shared_library)
else()
  add_library(rdmaport::rdmaport ALIAS rdmaport_static_library)
endif()
