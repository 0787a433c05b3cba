#pragma once

#include <cstdlib>
#include <filesystem>

#include <ulnet/support/format.hpp>

#include "tests/lnd_tcp/support.hpp"

namespace ulnet::tcp::test {

inline TunableValues tls_tunables(const std::string& folder, const std::string& name) {
  return {{"tls_certificate", fmt::format("{}/{}.pem", folder, name)},
          {"tls_key", fmt::format("{}/{}.key", folder, name)},
          {"tls_ca", folder + "/ca.pem"}};
}

// A CA in a temporary folder, worked by the commands of docs/tls.md.
class Authority {
 public:
  explicit Authority(std::string_view title = "test") {
    REQUIRE(::mkdtemp(folder_.data()) != nullptr);
    run(fmt::format("make_ca {}", title));
  }
  Authority(const Authority&) = delete;
  ~Authority() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  TunableValues issue(const std::string& name, std::string_view names) const {
    run(fmt::format("make_node {} '{}'", name, names));
    return tls_tunables(folder_, name);
  }
  TunableValues issue(const std::string& name, const Nid& nid) const {
    return issue(name, fmt::format("URI:lnet:{}", nid));
  }
  void run(std::string_view words) const {
    REQUIRE(std::system(fmt::format("'{}' '{}' {}", CERTIFICATES_SCRIPT, folder_, words).c_str()) ==
            0);
  }
  const std::string& folder() const { return folder_; }
  std::string path(std::string_view file) const { return fmt::format("{}/{}", folder_, file); }

 private:
  std::string folder_ = std::filesystem::temp_directory_path() / "ulnet-tls-XXXXXX";
};

}  // namespace ulnet::tcp::test
