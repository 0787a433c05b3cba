// ulnet-conformance runs the suite over a driver module.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <sstream>

#include <ulnet/lnd/driver.hpp>

#include "tests/conformance/subject.hpp"

namespace ulnet::conformance {
namespace {

constexpr const char* usage =
    R"(usage: ulnet-conformance MODULE NID NID [OPTION]... [-- CATCH2_ARGUMENT...]
Tests a driver between two interfaces of this host, which must be able to reach each other.

  --device NAME          once for both interfaces, or once for each
  --tunable NAME=VALUE   of both interfaces; may be repeated
  --one-process          for a driver that cannot reach another process
)";

// Our arguments, a line each, which the target's process inherits.
constexpr const char* arguments_variable = "ULNET_CONFORMANCE_ARGUMENTS";

Result<Setup> setup_from(const std::string& arguments) {
  std::istringstream words{arguments};
  std::vector<std::string> plain, devices;
  std::map<std::string, std::string> tunables;
  Setup setup{.spans_processes = true};
  for (std::string word, value; std::getline(words, word);) {
    if (word == "--one-process") {
      setup.spans_processes = false;
    } else if (word == "--device" && devices.size() < 2 && std::getline(words, value)) {
      devices.push_back(value);
    } else if (word == "--tunable" && std::getline(words, value) && value.find('=') != value.npos) {
      tunables[value.substr(0, value.find('='))] = value.substr(value.find('=') + 1);
    } else if (word.starts_with('-')) {
      return Error{Errc::invalid_argument, "wrong use of " + word};
    } else {
      plain.push_back(word);
    }
  }
  if (plain.size() != 3) return Error{Errc::invalid_argument, "give a module and two NIDs"};
  const auto driver = load_driver(plain[0]);
  if (!driver) return driver.error();
  setup.driver = *driver;
  devices.resize(2, devices.empty() ? "" : devices[0]);
  for (std::size_t side = 0; side < 2; ++side) {
    const auto nid = Nid::parse(plain[1 + side]);
    if (!nid) return nid.error();
    if (const Net net{setup.driver->net_type(), 0}; nid->net().type != net.type) {
      return Error{Errc::invalid_argument,
                   plain[0] + " serves " + to_string(net) + ", not " + to_string(nid->net())};
    }
    setup.interfaces[side] = {*nid, devices[side], tunables};
  }
  return setup;
}

}  // namespace

std::vector<Subject> subjects() {
  return {{"the module", [] { return *setup_from(std::getenv(arguments_variable)); }}};
}

}  // namespace ulnet::conformance

// Catch2's library brings its own main(). The linker's --wrap puts this one before it.
extern "C" int __real_main(int argc, char** argv);

extern "C" int __wrap_main(int argc, char** argv) {
  using namespace ulnet::conformance;
  if (std::getenv(arguments_variable) != nullptr) return __real_main(argc, argv);
  std::string arguments;
  int own = 1;
  for (; own < argc && std::string_view{argv[own]} != "--"; ++own) {
    (arguments += argv[own]) += '\n';
  }
  if (arguments == "--help\n" || arguments == "-h\n") return std::fputs(usage, stdout) < 0;
  if (const auto setup = setup_from(arguments); !setup) {
    const bool misuse = setup.code() == ulnet::Errc::invalid_argument;
    std::fprintf(stderr, "ulnet-conformance: %s\n%s", setup.error().message().c_str(),
                 misuse ? usage : "");
    return misuse ? 2 : 1;
  }
  ::setenv(arguments_variable, arguments.c_str(), 1);
  const int skipped = std::min(own, argc - 1);
  argv[skipped] = argv[0];
  return __real_main(argc - skipped, argv + skipped) != 0;
}
