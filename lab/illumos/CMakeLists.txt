# SPDX-License-Identifier: MIT OR GPL-2.0-only
# What the lab adds to an illumos guest. The target illumos-lab makes all of it.
file(GLOB driver CONFIGURE_DEPENDS driver/*.c)
illumos_module(lab LAB SOURCES ${driver} NEEDS misc/dls drv/ip)
illumos_module(lab_basics LAB SOURCES basics.c lists.c NEEDS misc/rdmaport drv/lab)
illumos_module(lab_example LAB SOURCES example.c NEEDS misc/rdmaport drv/lab)
illumos_module(lab_block LAB SOURCES block.c NEEDS misc/rdmaport misc/rdmaport_block drv/lab)

file(GLOB hca CONFIGURE_DEPENDS hca/*.c)
illumos_module(softhca LAB SOURCES ${hca} CONF hca/softhca.conf NEEDS misc/ibtl drv/lab)
file(GLOB ibtf CONFIGURE_DEPENDS ibtf/*.c)
illumos_module(lab_ibtf LAB SOURCES ${ibtf} ${PROJECT_SOURCE_DIR}/tests/illumos/rds_rdma.c CXX contract_suites
               NEEDS misc/rdmaport drv/lab)

file(GLOB iwarp CONFIGURE_DEPENDS iwarp/*.c)
illumos_module(lab_iwarp LAB SOURCES ${iwarp} CXX contract_suites NEEDS misc/rdmaport drv/lab drv/ip)

file(GLOB ours CONFIGURE_DEPENDS peers/ours*.c)
illumos_module(lab_ours LAB SOURCES peers/steps.c ${ours} CXX contract_suites NEEDS misc/rdmaport drv/lab)
file(GLOB native CONFIGURE_DEPENDS peers/native*.c)
illumos_module(lab_native LAB SOURCES peers/steps.c ${native}
               NEEDS drv/lab drv/ip fs/sockfs misc/ksocket strmod/rpcmod misc/ibtl misc/sol_ofs)
