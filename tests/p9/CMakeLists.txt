# SPDX-License-Identifier: MIT OR GPL-2.0-only
rdmaport_test(p9_test client_test.cc server_test.cc ending_test.cc pages_test.cc)
rdmaport_threaded(p9_test)
