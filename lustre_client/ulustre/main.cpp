// ulustre: joins the network, runs one command, and disconnects.
#include <ifaddrs.h>
#include <net/if.h>
#include <unistd.h>

#include <csignal>

#include <ulnet/admin.hpp>
#include <ulnet/control/control.hpp>

#include "lustre_client/ulustre/commands.hpp"
#include "lustre_client/ulustre/output.hpp"
#include "lustre_client/ulustre/rdma_defaults.hpp"

namespace ulnet::lustre {
namespace {

std::atomic<int> stop_signal = 0;

// The first signal lets the client disconnect. A second one ends it at once.
void catch_stop_signals() {
  struct sigaction action {
  }, before{};
  action.sa_handler = [](int signal) { stop_signal = signal; };
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
    action.sa_flags = signal == SIGPIPE ? 0 : SA_RESETHAND;
    ::sigaction(signal, nullptr, &before);
    if (before.sa_handler != SIG_IGN) ::sigaction(signal, &action, nullptr);
  }
}

std::string first_interface() {
  ifaddrs* all = nullptr;
  if (::getifaddrs(&all) != 0) return {};
  const ifaddrs* each = all;
  while (each != nullptr && (each->ifa_addr == nullptr || each->ifa_addr->sa_family != AF_INET ||
                             (each->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP)) {
    each = each->ifa_next;
  }
  std::string name = each != nullptr ? each->ifa_name : "";
  ::freeifaddrs(all);
  return name;
}

constexpr const char* default_file = "default.conf";

Result<std::vector<ConfigFile>> network_config(const CommandLine& line) {
  std::vector<ConfigFile> files;
  for (const std::string& path : line.config_files) {
    auto file = ConfigFile::read(path);
    if (!file) return file.error();
    files.push_back(std::move(*file));
  }
  if (!files.empty()) return files;
  // Given a net and no interface, Lustre takes the first that is up, or for o2ib the one named ib0.
  const Net net = line.address.mgs_nodes.front().front().net();
  std::string interface = line.interface;
  if (interface.empty() && net.type == NetType::o2ib && ::if_nametoindex("ib0") == 0) {
    interface = first_interface();
  }
  if (!interface.empty()) interface = '(' + interface + ')';
  files.push_back({default_file, fmt::format("options lnet networks={}{}\n", net, interface)});
  return files;
}

Result<void> join_network(Node& node, Admin& admin, const CommandLine& line) {
  const auto files = network_config(line);
  if (!files) return files.error();
  const ImportReport report = admin.import_config(*files);
  for (const std::string& warning : report.warnings) {
    if (!line.is_quiet && !line.config_files.empty()) say(warning);
  }
  for (const auto& problem : report.errors) {
    // The user has never seen the default file, so its name and line would only confuse.
    const std::string text = problem.error.message(), place = fmt::format("{}:1: ", default_file);
    say(line.config_files.empty() && text.starts_with(place) ? text.substr(place.size()) : text);
  }
  if (!report || node.nids().empty()) return fail(Errc::network_down, "cannot join the network");
  if (!line.is_quiet && line.config_files.empty()) {
    const auto chosen = control::Control::of(node).interfaces().back();
    say(fmt::format("using {} as {}", chosen.config.device, chosen.nid));
  }
  return {};
}

Caller this_process() {
  std::vector<std::uint32_t> groups(std::max(::getgroups(0, nullptr), 0));
  groups.resize(std::max(::getgroups(static_cast<int>(groups.size()), groups.data()), 0));
  return {::geteuid(), ::getegid(), [groups] { return groups; }, [] { return stop_signal != 0; }};
}

Options client_options(const CommandLine& line) {
  Options options;
  if (!line.is_quiet) options.log = say;
  if (line.timeout) options.patience = options.mgs_patience = *line.timeout;
  return options;
}

Result<void> run_command(const Session& session) {
  const std::string& command = session.line.command;
  if (command == "ls") return run_ls(session);
  if (command == "stat") return run_stat(session);
  if (command == "cat") return run_cat(session);
  if (command == "cp") return run_cp(session);
  if (command == "df") return run_df(session);
  if (command == "getstripe") return run_getstripe(session);
  return run_mount(session);
}

Result<void> run(const CommandLine& line) {
  // Callers wait on threads of their own, and a polling worker would take their CPU.
  NodeOptions options{.drivers = {tcp_driver()}, .wait = WaitMode::sleep};
  if (const auto rdma = rdma_driver()) {
    options.drivers.push_back(std::make_shared<RdmaWithKernelDepth>(*rdma));
  }
  options.log = [&line](LogLevel level, std::string_view text) {
    // The node drops a reply that comes after its request was repeated or given up. Nothing is
    // lost.
    if (text.find("no buffer takes it") != text.npos) return;
    if (level >= (line.is_quiet ? LogLevel::error : LogLevel::warning)) say(text);
  };
  const auto node = Node::create(std::move(options));
  if (!node) return node.error();
  Admin admin{**node};
  if (auto joined = join_network(**node, admin, line); !joined) return joined;

  const Caller caller = this_process();
  const auto filesystem =
      Filesystem::connect(**node, line.address, client_options(line), caller.gives_up);
  const auto done = filesystem ? run_command({**filesystem, caller, line}) : filesystem.error();
  if (done) return {};
  return fail(done.code(), "{}: {}", line.source, done.error().message());
}

}  // namespace
}  // namespace ulnet::lustre

int main(int argc, char** argv) {
  using namespace ulnet::lustre;
  const auto line = CommandLine::parse(argc, argv);
  if (!line) {
    say(line.error().message() + "; see ulustre --help");
    return 2;
  }
  if (line->command == "help") return fmt::print("{}", usage_text), 0;
  if (line->command == "version") return fmt::print("ulustre {}\n", ULNET_VERSION), 0;

  catch_stop_signals();
  const auto done = run(*line);
  if (const int signal = stop_signal) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
  if (!done) say(done.error().message());
  return done ? 0 : 1;
}
