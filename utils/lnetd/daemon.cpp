#include "utils/lnetd/daemon.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <mutex>

#include <ulnet/control/control.hpp>
#include <ulnet/lnd/driver.hpp>
#include <ulnet/support/format.hpp>
#include <ulnet/support/no_memory.hpp>

#include "lnet/admin/protocol.hpp"
#include "lnet/admin/socket.hpp"
#include "lnet/config/readers.hpp"
#include "utils/lnetd/metrics_server.hpp"
#include "utils/lnetd/service_manager.hpp"

namespace ulnet::lnetd {
namespace {

using namespace std::chrono_literals;
using SteadyClock = std::chrono::steady_clock;

constexpr unsigned exit_patience_seconds = 10;

sigset_t signal_set(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  return set;
}

// Sleeps, unless told to stop.
bool stop_arrives_within(std::chrono::milliseconds time) {
  const auto stops = signal_set({SIGTERM, SIGINT});
  const timespec timeout{time / 1s, (time % 1s) / 1ns};
  return ::sigtimedwait(&stops, nullptr, &timeout) > 0;
}

// A server has a few connections for each of thousands of peers.
void allow_all_descriptors() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

struct Files {
  std::vector<ConfigFile> read;
  ImportReport unreadable;
};

// A pipe has its text only once.
bool can_be_read_again(const std::string& path) {
  std::error_code ignored;
  return path != "-" && !std::filesystem::is_other(path, ignored);
}

Files read_config(const DaemonOptions& options, const Files& first = {}) {
  Files files;
  for (std::size_t i = 0; i < options.config_paths.size(); ++i) {
    const std::string& path = options.config_paths[i];
    if (first.read.size() == options.config_paths.size() && !can_be_read_again(path)) {
      files.read.push_back(first.read[i]);
    } else if (auto file = ConfigFile::read(path)) {
      files.read.push_back(std::move(*file));
    } else {
      files.unreadable.errors.push_back({"file", file.error()});
    }
  }
  return files;
}

// The modules come first, so that one can stand in for a driver of our own.
Result<std::unique_ptr<Node>> make_node(NodeOptions options, const Files& files) {
  std::map<NetType, config::DriverModule> served;
  for (const auto& module : config::read_driver_modules(files.read)) {
    const auto driver = load_driver(module.name_or_path);
    if (!driver) return fail(driver.code(), "{}: {}", module.place, driver.error().message());
    const Net net{(*driver)->net_type(), 0};
    const auto [first, is_new] = served.emplace(net.type, module);
    if (first->second.name_or_path != module.name_or_path) {
      return fail(Errc::exists, "{}: {} serves {}, and so does {}; keep one", module.place,
                  module.name_or_path, net, first->second.name_or_path);
    }
    if (is_new) options.drivers.insert(options.drivers.begin(), *driver);
  }
  return Node::create(std::move(options));
}

class Daemon {
 public:
  Daemon(const DaemonOptions& options, const Files& files, Node& node)
      : options_(options), files_(files), node_(node), admin_(node, admin_options()) {}

  bool check() {
    const auto planned = import_files(files_, {ImportMode::replace, true});
    if (!report(planned) || !running_node_would_take()) return false;
    // This node is empty, so what would be added is all that the files give.
    for (const std::string_view change : planned.changes) {
      if (change.starts_with("+ net ") || change.starts_with("+ route ")) {
        fmt::print("{}\n", change.substr(2));
      }
      if (change.starts_with("~ routing 1")) fmt::print("routing on\n");
    }
    return true;
  }

  bool run() {
    if (!start_services()) return false;
    ImportReport loaded = import_files(files_);
    const auto deadline = SteadyClock::now() + options_.interface_wait;
    for (bool said = false; may_come_later(loaded) && SteadyClock::now() < deadline; said = true) {
      if (!said) announce_wait(loaded.errors[0].error);
      if (stop_arrives_within(200ms)) return true;
      loaded = import_files(read_config(options_, files_));
    }
    if (!report(loaded) || !open_admin_socket()) return false;
    announce_ready();
    const auto signals = signal_set({SIGTERM, SIGINT, SIGHUP});
    for (int signal = 0; ::sigwait(&signals, &signal) == 0 && signal == SIGHUP;) {
      if (options_.config_paths.empty()) {
        log(LogLevel::warning, "nothing to reload: no --config was given");
      } else if (!if_memory_allows([&] { reload({ImportMode::replace}); })) {
        log_lack_of_memory();
      }
    }
    drain();
    return true;
  }

 private:
  void log(LogLevel level, const std::string& text) const { options_.node.log(level, text); }

  template <class T>
  bool succeeded(const Result<T>& result) const {
    if (!result) log(LogLevel::error, result.error().message());
    return static_cast<bool>(result);
  }

  bool report(const ImportReport& report) const {
    for (const auto& warning : report.warnings) log(LogLevel::warning, warning);
    for (const auto& problem : report.errors) log(LogLevel::error, problem.error.message());
    return static_cast<bool>(report);
  }

  AdminOptions admin_options() {
    AdminOptions admin = options_.admin;
    admin.commands[selftest::Service::admin_command] = [this](const std::string& request) {
      return selftest_->answer_console(request);
    };
    if (options_.config_paths.empty()) return admin;
    admin.reload = [this](const ImportOptions& how) { return reload(how); };
    return admin;
  }

  ImportReport import_files(const Files& files, ImportOptions how = {ImportMode::replace}) {
    if (!files.unreadable) return files.unreadable;
    how.lenient = options_.lenient;
    return admin_.import_config(files.read, how);
  }

  // Only the running node knows what a reload would take away from it.
  bool running_node_would_take() const {
    if (options_.admin_socket.empty()) return true;
    const auto socket = admin::connect_to_node(options_.admin_socket);
    if (socket.code() == Errc::network_down) return true;
    admin::Request request{"import", {{"replace", ""}, {"dry-run", ""}}};
    if (options_.lenient) request.options["lenient"];
    request.files = files_.read;
    const auto bytes =
        socket ? admin::exchange(*socket, encode(request), {.total = admin::time_limit(request)})
               : socket.error();
    const auto reply = bytes ? admin::decode_reply(*bytes) : bytes.error();
    if (!succeeded(reply)) return false;
    for (const auto& failure : reply->failures) log(LogLevel::error, failure.error.message());
    return reply->failures.empty();
  }

  // Other errors may follow from a missing interface, as a gateway on no local net does.
  static bool may_come_later(const ImportReport& report) {
    const auto& errors = report.errors;
    const auto has = [&](Errc code) {
      return std::any_of(errors.begin(), errors.end(),
                         [&](const auto& problem) { return problem.error.code == code; });
    };
    return has(Errc::no_device) && !has(Errc::invalid_argument);
  }

  void announce_wait(const Error& error) const {
    const auto text =
        fmt::format("waiting up to {} s: {}", options_.interface_wait.count(), error.message());
    log(LogLevel::info, text);
    manager_.notify(("STATUS=" + text).c_str());
  }

  void announce_ready() const {
    const auto nids = node_.nids();
    const auto text =
        nids.empty() ? "ready, with no net" : fmt::format("ready as {}", fmt::join(nids, ", "));
    log(LogLevel::info, text);
    manager_.notify(("READY=1\nSTATUS=" + text).c_str());
  }

  // Before the nets, so that nobody finds the node without them.
  bool start_services() {
    if (!succeeded(manager_.connect())) return false;
    auto service = selftest::Service::start(node_, options_.selftest);
    if (!succeeded(service)) return false;
    selftest_ = std::move(*service);
    if (options_.metrics_address.empty()) return true;
    auto server =
        MetricsServer::start(options_.metrics_address, [this] { return admin_.metrics(); });
    if (!succeeded(server)) return false;
    metrics_ = std::move(*server);
    return true;
  }

  bool open_admin_socket() {
    if (options_.admin_socket.empty()) {
      log(LogLevel::info, "no admin socket; --admin opens one");
      return true;
    }
    return succeeded(admin_.listen(options_.admin_socket, options_.admin_group));
  }

  void log_lack_of_memory() const {
    options_.node.log(LogLevel::error, "reload failed: out of memory; it may be half done");
    manager_.notify("READY=1");
  }

  ImportReport reload(const ImportOptions& how) {
    const std::lock_guard lock{reload_mutex_};
    if (draining_) return {{{"file", {Errc::cancelled, "the node is stopping"}}}, {}, {}};
    if (how.dry_run) return import_files(read_config(options_, files_), how);
    manager_.notify("RELOADING=1");
    auto loaded = import_files(read_config(options_, files_), how);
    if (report(loaded)) {
      constexpr std::size_t changes_logged = 50;
      for (std::size_t i = 0; i < loaded.changes.size() && i < changes_logged; ++i) {
        log(LogLevel::info, loaded.changes[i]);
      }
      log(LogLevel::info, fmt::format("reloaded, with {} changes", loaded.changes.size()));
    } else {
      log(LogLevel::error, "reload failed; the old configuration stays");
    }
    announce_ready();
    return loaded;
  }

  // The node's own pings are no reason to stay: to a dead peer, they last for minutes.
  std::int64_t messages_being_forwarded() const {
    std::int64_t count = 0;
    for (const auto& pool : control::Control::of(node_).router_pools()) {
      count += pool.credits.max - pool.credits.available;
    }
    return count;
  }

  // A router first tells its peers to go elsewhere, and forwards until they have.
  void drain() {
    // Neither a stuck thread nor a ping with a long timeout may hold up the exit.
    std::signal(SIGALRM, [](int) { std::_Exit(EXIT_SUCCESS); });
    ::alarm(options_.drain_limit.count() + exit_patience_seconds);
    manager_.notify("STOPPING=1");
    {
      // A reload would turn a router's forwarding on again.
      const std::lock_guard lock{reload_mutex_};
      draining_ = true;
    }
    const auto deadline = SteadyClock::now() + options_.drain_limit;
    selftest_->stop();
    auto& control = control::Control::of(node_);
    auto settings = control.settings();
    const bool router = std::exchange(settings.routing, 0) != 0;
    if (router) succeeded(control.set_settings(settings));
    log(LogLevel::info, "draining");
    const auto quiet_time = router ? 1s : 0s;
    auto last_forward = SteadyClock::now();
    for (std::uint64_t forwarded = 0;;) {
      auto counters = node_.statistics().counters;
      const auto now = SteadyClock::now();
      if (counters["route_count"] != forwarded) last_forward = now;
      forwarded = counters["route_count"];
      const auto in_progress = messages_being_forwarded();
      if (in_progress <= 0 && now - last_forward >= quiet_time) break;
      if (now >= deadline || stop_arrives_within(20ms)) {
        if (in_progress <= 0) break;
        log(LogLevel::warning, fmt::format("stopping with {} messages in progress", in_progress));
        break;
      }
    }
    ::alarm(exit_patience_seconds);
  }

  const DaemonOptions& options_;
  const Files& files_;  // As they were at the start.
  ServiceManager manager_;
  Node& node_;
  std::mutex reload_mutex_;
  bool draining_ = false;
  std::unique_ptr<selftest::Service> selftest_;  // Outlives the admin commands that use it.
  Admin admin_;
  std::unique_ptr<MetricsServer> metrics_;
};

}  // namespace

bool run_daemon(const DaemonOptions& options) {
  if (!options.check_only) {
    const auto signals = signal_set({SIGTERM, SIGINT, SIGHUP, SIGPIPE});
    ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    allow_all_descriptors();
  }
  const Files files = read_config(options);
  const auto node = make_node(options.node, files);
  if (!node) {
    options.node.log(LogLevel::error, node.error().message());
    return false;
  }
  Daemon daemon{options, files, **node};
  return options.check_only ? daemon.check() : daemon.run();
}

}  // namespace ulnet::lnetd
