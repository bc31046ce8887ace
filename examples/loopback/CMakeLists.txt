# SPDX-License-Identifier: MIT OR GPL-2.0-only
# A project of its own: copy this folder to start yours.
cmake_minimum_required(VERSION 3.25)
project(loopback LANGUAGES C)

find_package(rdmaport 0.1 REQUIRED)
add_executable(loopback loopback.c)
target_link_libraries(loopback PRIVATE rdmaport::rdmaport)
