// Carries out commands on one node.
#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <mutex>
#include <optional>

#include <ulnet/control/control.hpp>

#include "lnet/admin/commands.hpp"
#include "lnet/admin/protocol.hpp"
#include "lnet/admin/socket.hpp"
#include "lnet/config/plan.hpp"
#include "lnet/config/reload_guard.hpp"

namespace ulnet::admin {

class Service {
 public:
  Service(Node& node, AdminOptions options);
  ~Service();

  Reply execute(const Request& request, Access access);
  Result<void> listen(const std::string& path, const std::string& group);

  // Waits, but not beyond the service's end.
  void pause(Duration duration) const;

  const AdminOptions& options() const { return options_; }

  // The rest needs this lock, which a command that changes the node runs under.
  [[nodiscard]] std::unique_lock<std::mutex> lock() const { return std::unique_lock{mutex_}; }

  ImportReport import_files(const std::vector<ConfigFile>& files, const ImportOptions& options);
  // `read` fills in what is asked for; it is then planned and applied. `files` are those that it
  // reads, if they are to replace the configuration.
  ImportReport change(const std::function<void(config::Reading&)>& read,
                      const ImportOptions& options = {}, const config::FileTexts& files = {});
  config::Environment environment() const;
  config::State state(bool with_peers) const;

  void prefer_ipv6() { prefer_ipv6_ = true; }
  // The modprobe files that were imported last.
  const std::vector<ConfigFile>& module_files() const { return module_files_; }

  // Like the kernel, a node shows `routing` only once it has been set, and lists itself as a peer
  // only once it has been told to discover itself.
  std::atomic<bool> routing_was_set = false, is_own_peer = false;

  const pid_t process = ::getpid();
  Node& node;
  control::Control& control;
  // What the `drivers` sections of the application's own files name, for backups.
  std::set<std::string> driver_modules;

 private:
  std::string answer(const Result<std::string>& request, Access access);
  void announce(const config::State& from, const config::State& to, const config::Host& host,
                ImportReport& report);

  const AdminOptions options_;
  std::promise<void> ending_;
  std::shared_future<void> ended_ = ending_.get_future();
  mutable std::mutex mutex_;
  config::DriverOptions driver_options_;
  config::Stated stated_;
  config::FileTexts replacing_files_;  // Of the last import that replaced the configuration.
  std::vector<ConfigFile> module_files_;
  bool prefer_ipv6_ = false;
  std::vector<std::unique_ptr<SocketServer>> servers_;
};

// One command in progress.
class Call {
 public:
  bool has(std::string_view option) const { return request.options.contains(option); }
  // Empty if the option was not given.
  std::string text(std::string_view option) const;
  Result<std::int64_t> number(std::string_view option, std::int64_t min, std::int64_t max,
                              std::int64_t fallback) const;

  // Carries out another command as a part of this one. Returns whether nothing has failed.
  bool run(const Request& other) const;

  // For a command that has several failures, or goes on after one.
  void add_failure(Error error) const;
  // Passes on the errors and warnings.
  void add_report(const ImportReport& report) const;
  // Prints what was changed, or would be.
  void add_changes(const ImportReport& report) const;

  Service& service;
  Node& node;
  control::Control& control;
  const Command& command;
  const Request& request;
  Reply& reply;
};

Error network_is_down();

// 0@lo is every node's own.
bool is_own(const Node& node, const Nid& nid);

}  // namespace ulnet::admin
