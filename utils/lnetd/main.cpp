// lnetd runs an LNet node in the foreground.
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <sys/stat.h>

#include <filesystem>

#include <ulnet/support/format.hpp>

#include "lnet/admin/protocol.hpp"
#include "lnet/config/words.hpp"
#include "utils/cli/node_setup.hpp"
#include "utils/cli/options.hpp"
#include "utils/lnetd/daemon.hpp"
#include "utils/lnetd/metrics_server.hpp"

namespace ulnet::lnetd {
namespace {

std::vector<cli::Option> daemon_flags() {
  using enum cli::Option::Kind;
  return {
      {"config", 'c', text, "FILE", "lnetctl YAML or modprobe options; may be repeated"},
      {"check", 0, flag, {}, "print the NIDs and routes that the files give, or their errors"},
      {"lenient", 0, flag, {}, "only warn of unknown keys"},
      {"wait", 0, number, "SECONDS", "wait so long for an interface that is missing"},
      {"admin", 0, text, "SOCKET", "where ulnetctl reaches the node"},
      {"admin-group", 0, text, "GROUP", "its members may look, but not change"},
      {"metrics", 0, text, "ADDRESS:PORT", "serve Prometheus metrics there"},
      {"selftest", 0, flag, {}, "serve selftest requests, which let any peer cause load"},
      {"selftest-memory", 0, number, "MIB", "for those loads; half of the host's if not given"},
      {"port", 0, number, "N", "the TCP port of every node, not 988"},
      {"rdma-port", 0, number, "N", "the RDMA port of every node, not 987"},
      {"workers", 0, number, "N", "threads that move data, 1 if not given"},
      {"drain", 0, number, "SECONDS", "on SIGTERM, wait so long for messages; 10 if not given"},
      {"verbose", 'v', flag, {}, "log debug messages too"},
      {"version", 0, flag, {}, "print the version"},
      {"help", 'h', flag, {}, "print this"},
  };
}

bool stderr_is_journal() {
  const char* stream = std::getenv("JOURNAL_STREAM");
  struct stat status {};
  return stream != nullptr && ::fstat(STDERR_FILENO, &status) == 0 &&
         stream == fmt::format("{}:{}", status.st_dev, status.st_ino);
}

std::function<void(LogLevel, std::string_view)> make_log(bool verbose, bool bare) {
  auto logger =
      std::make_shared<spdlog::logger>("lnetd", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  const bool journal = stderr_is_journal();
  logger->set_pattern(journal ? "%v" : bare ? "%l: %v" : "%Y-%m-%d %H:%M:%S.%e %l: %v");
  logger->set_level(verbose ? spdlog::level::debug : spdlog::level::info);
  return [logger, journal](LogLevel level, std::string_view text) {
    using namespace spdlog::level;
    constexpr std::pair<level_enum, const char*> levels[] = {
        {debug, "<7>"}, {info, "<6>"}, {warn, "<4>"}, {err, "<3>"}};
    const auto& [own, prefix] = levels[static_cast<int>(level)];
    logger->log(own, "{}{}", journal ? prefix : "", text);
  };
}

Result<DaemonOptions> daemon_options(const cli::Arguments& arguments) {
  if (!arguments.words.empty()) {
    return fail(Errc::invalid_argument, "'{}' is no option; a file follows --config",
                arguments.words[0]);
  }
  DaemonOptions options;
  admin::OptionValues given{{"wait", "0"}, {"drain", "10"}, {"workers", "1"}};
  given["selftest-memory"] = std::to_string(selftest::half_of_physical_memory() >> 20);
  const std::filesystem::path default_socket{admin::default_socket_path};
  for (const auto& [name, value] : arguments.options) {
    if (name == "config") options.config_paths.push_back(value);
    given[name] = value;
  }
  if (!given.contains("check") && ::access(default_socket.parent_path().c_str(), W_OK) == 0) {
    given.emplace("admin", default_socket);
  }
  const auto wait = config::parse_integer("--wait", given["wait"], 0, 86400);
  const auto drain = config::parse_integer("--drain", given["drain"], 0, 86400);
  const auto workers = config::parse_integer("--workers", given["workers"], 1, 64);
  const auto memory =
      config::parse_integer("--selftest-memory", given["selftest-memory"], 1, INT32_MAX);
  for (const auto* number : {&wait, &drain, &workers, &memory}) {
    if (!*number) return number->error();
  }
  const auto ports = cli::port_overrides(given);
  if (!ports) return ports.error();
  options.admin = *ports;
  options.admin_socket = given["admin"];
  options.admin_group = given["admin-group"];
  options.metrics_address = given["metrics"];
  if (!options.metrics_address.empty()) {
    const auto checked = MetricsServer::check_address(options.metrics_address);
    if (!checked) return checked.error();
  }
  options.interface_wait = std::chrono::seconds{*wait};
  options.drain_limit = std::chrono::seconds{*drain};
  options.selftest.is_public = given.contains("selftest");
  options.selftest.max_memory_bytes = static_cast<std::uint64_t>(*memory) << 20;
  options.check_only = given.contains("check");
  options.lenient = given.contains("lenient");
  options.node.workers = *workers;
  options.node.log = make_log(given.contains("verbose"), options.check_only);
  if (options.check_only && options.config_paths.empty()) {
    return fail(Errc::invalid_argument, "--check needs --config");
  }
  return options;
}

int run(const std::vector<std::string>& words) {
  const auto arguments = cli::parse_options(daemon_flags(), words);
  for (const auto& option : arguments ? arguments->options : cli::Arguments{}.options) {
    if (option.first == "version") {
      fmt::print("lnetd {}\n", ULNET_VERSION);
      return cli::success;
    }
    if (option.first == "help") {
      fmt::print("usage: lnetd [OPTION]...\nRuns an LNet node until SIGTERM; SIGHUP reloads.\n\n{}",
                 cli::options_help(daemon_flags()));
      return cli::success;
    }
  }
  auto options = arguments ? daemon_options(*arguments) : arguments.error();
  if (!options) {
    fmt::print(stderr, "lnetd: {}\nTry 'lnetd --help'.\n", options.error().message());
    return cli::wrong_usage;
  }
  if (const auto rdma = cli::add_drivers(options->node); !rdma && !options->check_only) {
    options->node.log(LogLevel::info, "no o2ib nets: " + rdma.error().message());
  }
  return run_daemon(*options) ? cli::success : cli::failure;
}

}  // namespace
}  // namespace ulnet::lnetd

int main(int argc, char** argv) { return ulnet::lnetd::run({argv + 1, argv + argc}); }
