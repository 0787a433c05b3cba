// Where a figure was measured.
#pragma once

#include <string>

namespace ulnet::selftest {

// "emulated guest (QEMU TCG), 2 CPUs"; "virtual machine, AMD EPYC 7B13, 8 CPUs".
std::string describe_machine();

// "Soft-RoCE rxe0" for a device that the kernel emulates, or else the name as it is.
std::string describe_rdma_device(const std::string& name);

std::string host_name();

}  // namespace ulnet::selftest
