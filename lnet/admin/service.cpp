#include "lnet/admin/service.hpp"

#include <algorithm>

#include <ulnet/support/format.hpp>

#include "lnet/admin/backup.hpp"
#include "lnet/admin/host_checks.hpp"
#include "lnet/admin/metrics.hpp"
#include "lnet/admin/views.hpp"
#include "lnet/config/apply.hpp"
#include "lnet/config/readers.hpp"
#include "lnet/config/words.hpp"

namespace ulnet::admin {
namespace {

bool replaces(ImportMode mode) {
  return mode == ImportMode::replace || mode == ImportMode::force_replace;
}

Error only_for_owner(std::string_view command) {
  return fail(Errc::not_permitted, "'{}' is only for the user that runs the node, and root",
              command);
}

}  // namespace

Service::Service(Node& node, AdminOptions options)
    : node(node), control(control::Control::of(node)), options_(std::move(options)) {}

Service::~Service() {
  ending_.set_value();
  servers_.clear();
}

void Service::pause(Duration duration) const { std::shared_future{ended_}.wait_for(duration); }

Result<void> Service::listen(const std::string& path, const std::string& group) {
  auto server = SocketServer::open(
      path, group, [this](const auto& request, Access access) { return answer(request, access); });
  if (!server) return server.error();
  const auto held = lock();
  servers_.push_back(std::move(*server));
  return {};
}

std::string Service::answer(const Result<std::string>& bytes, Access access) {
  Error error;
  // Running out of memory or threads in a command must not end the application.
  try {
    const auto request = bytes ? decode_request(*bytes) : bytes.error();
    if (request) return encode(execute(*request, access));
    error = request.error();
  } catch (const std::exception& exception) {
    error = fail(Errc::no_memory, "the command could not be finished: {}", exception.what());
  }
  return encode(Reply{.failures = {{"manage", "request", error}}});
}

Reply Service::execute(const Request& request, Access access) {
  if (const auto own = options_.commands.find(request.command); own != options_.commands.end()) {
    Result<std::string> text = only_for_owner(request.command);
    if (request.arguments.size() != 1) {
      text = fail(Errc::invalid_argument, "'{}' takes one argument", request.command);
    } else if (access == Access::change) {
      text = own->second(request.arguments[0]);
    }
    if (text) return {.text = *std::move(text)};
    return {.failures = {{"manage", request.command, text.error()}}};
  }
  const Command* command = find_command(request.command);
  if (command == nullptr) {
    return {.failures = {
                {"manage", "request",
                 fail(Errc::not_supported, "this node has no command '{}'", request.command)}}};
  }
  Reply reply;
  Call call{*this, node, control, *command, request, reply};
  auto done = command->check_usage(request.options, request.arguments.size());
  if (access != Access::change && command->effect != Command::Effect::looks) {
    done = only_for_owner(command->name);
  }
  if (done) {
    const auto held =
        command->effect == Command::Effect::changes ? lock() : std::unique_lock<std::mutex>{};
    done = command->handler(call);
  }
  if (!done) call.add_failure(done.error());
  return reply;
}

config::Environment Service::environment() const {
  auto environment = config::environment_of(node);
  environment.host.prefer_ipv6 = prefer_ipv6_;
  environment.forced = options_.forced_tunables;
  return environment;
}

config::State Service::state(bool with_peers) const {
  auto state = config::state_of(node, with_peers, stated_);
  state.driver_options = driver_options_;
  return state;
}

ImportReport Service::import_files(const std::vector<ConfigFile>& files,
                                   const ImportOptions& options) {
  std::vector<ConfigFile> module_files;
  auto texts = replaces(options.mode) ? config::texts_of(files) : config::FileTexts{};
  auto report = change(
      [&](config::Reading& reading) {
        config::read_files(reading, files);
        for (const auto index : reading.config.modprobe_files) module_files.push_back(files[index]);
      },
      options, texts);
  if (!report || options.dry_run) return report;
  if (replaces(options.mode)) replacing_files_ = std::move(texts);
  if (replaces(options.mode) || (options.mode == ImportMode::add && !module_files.empty())) {
    module_files_ = std::move(module_files);
  }
  return report;
}

ImportReport Service::change(const std::function<void(config::Reading&)>& read,
                             const ImportOptions& options, const config::FileTexts& files) {
  auto surroundings = environment();
  surroundings.lenient = options.lenient;
  config::Diagnostics diagnostics;
  config::Reading reading{surroundings, diagnostics};
  read(reading);
  if (diagnostics.gave_up()) return diagnostics.report();

  const auto& wanted = reading.config;
  const bool replace = replaces(options.mode);
  const auto from = state(replace || !wanted.peers.empty());
  auto to =
      options.mode == ImportMode::remove
          ? config::with_removed(from, wanted, diagnostics)
          : config::with_added(replace ? config::State{} : from, wanted, surroundings, diagnostics);
  if (options.mode == ImportMode::replace && !diagnostics.failed()) {
    config::refuse_accidental_loss({replacing_files_, files, wanted, from, to}, surroundings,
                                   diagnostics);
  }
  if (!diagnostics.failed()) config::check_interfaces(from, to, surroundings, diagnostics);
  auto report = diagnostics.report();
  if (!report) return report;
  report.changes = config::describe_changes(from, to, surroundings);
  if (options.dry_run) return report;

  if (const auto applied = config::apply(node, from, to, surroundings); !applied) {
    report.errors.push_back({"net", with_port_advice(applied.error())});
    report.changes.clear();
    return report;
  }
  driver_options_ = std::move(to.driver_options);
  stated_ = std::move(to.stated);
  routing_was_set = stated_.settings.contains("routing");
  std::erase_if(stated_.tunables,
                [&](const auto& entry) { return to.find_interface(entry.first) == nullptr; });
  announce(from, to, surroundings.host, report);
  return report;
}

void Service::announce(const config::State& from, const config::State& to, const config::Host& host,
                       ImportReport& report) {
  bool any_new = false;
  for (const auto& interface : to.interfaces) {
    if (from.find_interface(interface.nid) != nullptr) continue;
    any_new = true;
    control.log(LogLevel::info,
                fmt::format("added {}{}{}", interface.nid, interface.device.empty() ? "" : " on ",
                            interface.device));
  }
  if (!any_new) return;
  if (auto crossing = crossed_rails(host, to.interfaces)) report.warnings.push_back(*crossing);
}

std::string Call::text(std::string_view option) const {
  const auto found = request.options.find(option);
  return found == request.options.end() ? "" : found->second;
}

Result<std::int64_t> Call::number(std::string_view option, std::int64_t min, std::int64_t max,
                                  std::int64_t fallback) const {
  if (!has(option)) return fallback;
  return config::parse_integer(fmt::format("--{}", option), text(option), min, max);
}

bool Call::run(const Request& other) const {
  Call inner{service, node, control, *find_command(other.command), other, reply};
  if (const auto done = inner.command.handler(inner); !done) inner.add_failure(done.error());
  return reply.failures.empty();
}

void Call::add_failure(Error error) const {
  reply.failures.push_back(
      {std::string{command.operation()}, std::string{command.object()}, std::move(error)});
}

void Call::add_report(const ImportReport& report) const {
  reply.warnings.insert(reply.warnings.end(), report.warnings.begin(), report.warnings.end());
  for (const auto& problem : report.errors) {
    add_failure(problem.error);
    if (command.name != "import" && command.name != "reload") continue;
    reply.failures.back().object = problem.section;
    if (has("del")) reply.failures.back().operation = "del";
  }
}

void Call::add_changes(const ImportReport& report) const {
  reply.result["changes"] = json::array(report.changes.begin(), report.changes.end());
  for (const auto& change : report.changes) reply.text += change + '\n';
}

bool is_own(const Node& node, const Nid& nid) {
  const auto own = node.nids();
  return nid == Nid::loopback() || std::find(own.begin(), own.end(), nid) != own.end();
}

Error network_is_down() {
  return {Errc::network_down, "Network is down: the node has no net; add one with 'net add'"};
}

}  // namespace ulnet::admin

namespace ulnet {

Admin::Admin(Node& node, AdminOptions options)
    : service_(std::make_unique<admin::Service>(node, std::move(options))) {}

Admin::~Admin() {
  // A child of fork() has none of the threads, and the socket's file is still its parent's.
  if (::getpid() != service_->process) static_cast<void>(service_.release());
}

ImportReport Admin::import_config(const std::vector<ConfigFile>& files,
                                  const ImportOptions& options) {
  const auto held = service_->lock();
  const auto modules = config::read_driver_modules(files);
  auto report = service_->import_files(files, options);
  if (report && !options.dry_run && options.mode != ImportMode::remove && !modules.empty()) {
    service_->driver_modules.clear();
    for (const auto& module : modules) service_->driver_modules.insert(module.name_or_path);
  }
  return report;
}

std::string Admin::export_config(ExportForm form) const {
  return admin::to_yaml(form == ExportForm::backup ? admin::backup_view(*service_).tree
                                                   : admin::export_view(*service_));
}

std::string Admin::metrics() const { return admin::prometheus_metrics(service_->node); }

Result<void> Admin::listen(const std::string& socket_path,
                           const std::string& monitoring_group) try {
  return service_->listen(socket_path, monitoring_group);
} catch (const std::bad_alloc&) {
  return Errc::no_memory;
}

}  // namespace ulnet
