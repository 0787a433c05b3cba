#include <catch2/catch.hpp>
#include <cstdlib>
#include <iterator>
#include <sstream>

#include "testbed.hpp"

namespace verbs_test {

struct Testbed::Parts {
  std::vector<std::string> addresses;
};

std::vector<std::string> Testbed::profiles() { return {"device"}; }

std::vector<std::string> Testbed::profiles_with_windows() { return profiles(); }

Testbed::Testbed(const std::string& /*profile*/) : parts_(std::make_unique<Parts>()) {
  const char* listed = std::getenv("ULNET_RDMA_ADDRESSES");
  std::istringstream words(listed != nullptr ? listed : "");
  parts_->addresses.assign(std::istream_iterator<std::string>(words), {});
  if (parts_->addresses.size() < 2) {
    FAIL("ULNET_RDMA_ADDRESSES must hold two addresses: run this under utils/lab/with-rdma");
  }
}

Testbed::~Testbed() = default;

std::string Testbed::address(size_t index) { return parts_->addresses.at(index); }

void Testbed::step() {}

void Testbed::expect_violation(const std::string& /*words*/) {}

// The link of a real host is not ours to take down.
bool Testbed::can_switch_link() const { return std::getenv("ULNET_LAB") != nullptr; }

void Testbed::set_link_up(bool up) {
  REQUIRE(can_switch_link());
  REQUIRE(std::system(up ? "ip link set eth0 up" : "ip link set eth0 down") == 0);
}

}  // namespace verbs_test
