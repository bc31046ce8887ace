# SPDX-License-Identifier: MIT OR GPL-2.0-only
# What `cmake --install` and `cpack` deliver. No installed file names the prefix, so the tree can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS rdmaport_shared_library rdmaport_static_library EXPORT rdmaport
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/rdmaport TYPE INCLUDE)

set(documents ${CMAKE_INSTALL_DATAROOTDIR}/doc/rdmaport)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${documents} RENAME copyright)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/LICENSES DESTINATION ${documents})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/examples/loopback DESTINATION ${documents}/examples)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/rdmaport)
install(EXPORT rdmaport NAMESPACE rdmaport:: FILE rdmaport-targets.cmake DESTINATION ${package})
write_basic_package_version_file(rdmaport-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES rdmaport-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/rdmaport-config-version.cmake DESTINATION ${package})

file(RELATIVE_PATH pkgconfig_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH pkgconfig_to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set(pkgconfig_private ${RDMAPORT_VERBS_LIBRARIES} ${RDMAPORT_SYSTEM_LIBRARIES})
list(TRANSFORM pkgconfig_private PREPEND -l)
list(JOIN pkgconfig_private " " pkgconfig_private)
configure_file(rdmaport.pc.in rdmaport.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/rdmaport.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(RDMAPORT_TOOLS)
  install(TARGETS rdmaport_command)
  if(TARGET rdmaport_run)
    install(TARGETS rdmaport_run DESTINATION ${CMAKE_INSTALL_LIBDIR}/rdmaport)
  endif()
  configure_file(rdmaport.1.in rdmaport.1 @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/rdmaport.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  install(FILES rdmaport.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME rdmaport)
endif()

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()
set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The rdmaport maintainers" CACHE STRING "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION "The RDMA connection manager, RPC-over-RDMA, RDSv3 and 9P/RDMA behind one C API,
on rdma-core or on software iWARP, which needs no hardware.
This package has the libraries, their headers and the rdmaport command,
which also runs any libibverbs program on a device in software.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/triggers)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ibverbs-providers)
if(RDMAPORT_VERBS_LIBRARIES)
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS librdmacm-dev) # for static linking
endif()
include(CPack)
