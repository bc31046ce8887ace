# SPDX-License-Identifier: MIT OR GPL-2.0-only
# What the lab adds to an illumos guest. The target illumos-lab makes all of it.
file(GLOB driver CONFIGURE_DEPENDS driver/*.c)
illumos_module(lab LAB SOURCES ${driver} NEEDS misc/dls drv/ip)
illumos_module(lab_basics LAB SOURCES basics.c NEEDS misc/rdmaport drv/lab)
