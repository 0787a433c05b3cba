// What both programs do first: start a node from an lnet.conf file.
#pragma once

#include <cstdio>
#include <cstdlib>

#include <ulnet/ulnet.hpp>

namespace ulfs {

[[noreturn]] inline void give_up(const std::string& why) {
  std::fprintf(stderr, "ulfs: %s\n", why.c_str());
  std::_Exit(1);
}

template <class T>
T or_exit(ulnet::Result<T> result) {
  if (!result) give_up(result.error().message());
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

struct Network {
  // The file names the interfaces, and so the rails, and any routes.
  Network(const char* config_path, bool own_threads)
      : node(or_exit(ulnet::Node::create(options(own_threads)))), admin(*node) {
    const auto report = admin.import_config({or_exit(ulnet::ConfigFile::read(config_path))});
    for (const auto& warning : report.warnings) log(ulnet::LogLevel::warning, warning);
    for (const auto& problem : report.errors) log(ulnet::LogLevel::error, problem.error.message());
    if (!report) std::_Exit(1);
    // With this, ulnetctl can look at the node and change it.
    if (const char* socket = std::getenv("ULNET_ADMIN")) or_exit(admin.listen(socket));
  }

  static void log(ulnet::LogLevel level, std::string_view text) {
    if (level < ulnet::LogLevel::warning) return;
    std::fprintf(stderr, "ulfs: %.*s\n", static_cast<int>(text.size()), text.data());
  }

  static ulnet::NodeOptions options(bool own_threads) {
    ulnet::NodeOptions options{.drivers = {ulnet::tcp_driver()}, .own_threads = own_threads};
    if (const auto rdma = ulnet::rdma_driver()) options.drivers.push_back(*rdma);
    options.log = log;
    return options;
  }

  std::unique_ptr<ulnet::Node> node;
  ulnet::Admin admin;
};

}  // namespace ulfs
