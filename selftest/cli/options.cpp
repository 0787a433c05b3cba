#include "selftest/cli/options.hpp"

#include <CLI/CLI.hpp>
#include <filesystem>

#include <ulnet/lnd/missing_driver.hpp>
#include <ulnet/support/format.hpp>

#include "lnet/admin/protocol.hpp"
#include "lnet/config/words.hpp"
#include "selftest/lst/commands.hpp"

namespace ulnet::selftest {
namespace {

template <class Enum>
void add_choice(CLI::App& app, const std::string& flag, Enum& value, const std::string& help) {
  const auto names = names_of(Enum{});
  app.add_option_function<std::string>(
         flag, [&value](const std::string& name) { value = from_name<Enum>(name).value(); }, help)
      ->check(CLI::IsMember(std::vector<std::string>{names.begin(), names.end()}))
      ->default_str(std::string{name_of(value)});
}

bool has_driver(Net net) {
  return net.type == NetType::tcp || net.type == NetType::o2ib || net.type == NetType::shm ||
         net.type == NetType::ofi;
}

class FlagReader {
 public:
  FlagReader() {
    app_.require_subcommand(1);
    app_.set_version_flag("--version", "lnet-selftest " ULNET_VERSION);

    add_run();
    add_compare();
    add_techniques();
    add_serve();
    add_survey();
    add_report_and_diff();
    std::string footer = "lst's commands, which need LST_SESSION:";
    for (const LstCommand& command : lst_commands())
      footer += "\n  lnet-selftest " + command.usage();
    app_.footer(footer + "\n\nEach command has --help. See lnet-selftest(1).");
  }

  std::variant<Options, int> parse(std::vector<std::string> arguments) {
    try {
      if (!arguments.empty()) check_command(arguments[0]);
      std::reverse(arguments.begin(), arguments.end());
      app_.parse(arguments);
      options_.command = app_.get_subcommands().at(0)->get_name();
      settle();
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? exit_success : exit_usage;
    }
    return options_;
  }

  Result<NodeSettings> parse_node(std::vector<std::string> arguments) {
    try {
      CLI::App flags;
      add_node_flags(flags);
      add_console_flags(flags);
      std::reverse(arguments.begin(), arguments.end());
      flags.parse(arguments);
      if (net_.empty() && rdma_port_ != 0 && port_ == 0) net_ = "o2ib";
      settle();
    } catch (const CLI::ParseError& error) {
      return Error{Errc::invalid_argument, error.what()};
    }
    return options_.node;
  }

 private:
  // CLI11 would only say that a command is required.
  void check_command(const std::string& word) const {
    std::vector<std::string_view> known;
    for (const CLI::App* command : app_.get_subcommands({})) known.push_back(command->get_name());
    if (word.starts_with('-') || std::ranges::count(known, word) > 0) return;
    for (const LstCommand& command : lst_commands()) known.push_back(command.name);
    throw CLI::ValidationError{
        fmt::format("there is no command '{}'{}", word, config::suggestion(word, known))};
  }

  void add_run() {
    CLI::App& run = *app_.add_subcommand("run", "Measure one workload");
    add_node_flags(run);
    add_measure_flags(run, "How long to measure (2)");
    add_workload_flags(run);
    Workload& workload = options_.workload;
    run.add_option("--size", workload.size, "Bytes of each operation, up to 1m (8)")
        ->transform(byte_size_);
    run.add_option("--fragments", workload.fragments,
                   "Separate pieces of each buffer, up to 256 (1)");
    run.add_option("--warmup", options_.warmup_seconds,
                   "Seconds before the measurement (a tenth of it, up to 0.5)");
    add_cluster_flags(run, "The servers; without it, a server process is started");
    run.get_option("--from")->description("The clients (this process)");
    run.add_option("--distribute", options_.distribution,
                   "Give each set of A clients the next B servers (all)")
        ->type_name("A:B");
  }

  void add_survey() {
    CLI::App& survey =
        *app_.add_subcommand("survey", "Sweep workloads, then all pairs, and name what is slow");
    add_node_flags(survey);
    add_measure_flags(survey, "How long each step measures (1)");
    add_cluster_flags(survey, "The servers");
    survey.get_option("--to")->required();
    survey
        .add_option("--size", options_.sizes, "Sizes of the sweep; pairs use the last (4k,64k,1m)")
        ->delimiter(',')
        ->transform(byte_size_);
    survey.add_option("--concurrency", options_.concurrencies, "Likewise (1,8)")->delimiter(',');
    survey.add_option("--parallel", options_.parallel_pairs,
                      "The most pairs at once (all that share no node)");
    survey
        .add_option("--slow", options_.slow_percent,
                    "A pair is slow below this per cent of the typical (70)")
        ->check(CLI::Range(0, 100));
    add_check(survey);
  }

  void add_report_and_diff() {
    CLI::App& report = *app_.add_subcommand(
        "report", "Show saved results, or make one CSV or HTML file of several");
    report.add_option("FILE", options_.inputs, "Results in JSON")->required();
    add_output_flags(report);
    CLI::App& diff =
        *app_.add_subcommand("diff", "Compare two saved results, and fail on a regression");
    diff.add_option("FILE", options_.inputs, "The earlier and the later results")
        ->required()
        ->expected(2);
    diff.add_option("--tolerance", options_.tolerance_percent,
                    "Per cent by which a figure may be worse (5)")
        ->check(CLI::Range(0, 1000));
  }

  void add_cluster_flags(CLI::App& app, const std::string& to_help) {
    auto* const to = app.add_option("--to", options_.to, to_help)->type_name("NIDS|HOSTS");
    app.add_option("--from", options_.from, "The clients (the servers)")
        ->type_name("NIDS|HOSTS")
        ->needs(to);
    app.add_flag("--force", options_.force,
                 "Take kernel nodes from the lst session that they are in");
    auto* const launch = app.add_option("--launch", options_.launcher.command,
                                        "Start an agent on each host that is named without a net")
                             ->type_name("ssh|srun|COMMAND")
                             ->needs(to);
    app.add_option("--agent-program", options_.launcher.program,
                   "The path of lnet-selftest on those hosts (as here)")
        ->needs(launch);
    app.add_option("--agent-if", options_.agent_interface,
                   "The interface of the agents (each one's first)")
        ->needs(launch);
    app.add_option("--agent-config", options_.agent_config,
                   "A file on those hosts with the agents' nets and routes")
        ->type_name("FILE")
        ->needs(launch)
        ->excludes("--agent-if");
    add_console_flags(app);
    app.get_option("--config")->needs(to);
    app.get_option("--admin")->needs(to);
  }

  void add_config(CLI::App& app) {
    app.add_option("--config", config_paths_,
                   "Take the node's nets and routes from files, as lnetd does")
        ->type_name("FILE")
        ->allow_extra_args(false)
        ->excludes("--if");
  }

  void add_console_flags(CLI::App& app) {
    add_config(app);
    app.add_option(
           "--admin", admin_socket_,
           "Work through the lnetd on this socket (ULNET_ADMIN, or the default one if lnetd runs)")
        ->type_name("SOCKET")
        ->excludes("--config");
  }

  void add_output_flags(CLI::App& app) {
    auto* const json = app.add_flag("--json", options_.json, "Print the results as JSON");
    app.add_flag("--csv", options_.csv, "Print the results as CSV")->excludes(json);
    app.add_option("--output", options_.outputs, "Save them too, as .json, .csv or .html")
        ->type_name("FILE")
        ->allow_extra_args(false);
  }

  void add_check(CLI::App& app) {
    app.add_flag_callback(
        "--check", [this] { options_.workload.check = DataCheck::full; }, "Verify every byte");
  }

  void add_compare() {
    CLI::App& compare = *app_.add_subcommand(
        "compare", "Run variants in turns at equal load, and say how they differ");
    add_node_flags(compare);
    add_measure_flags(compare,
                      "How long to measure in all (5 for each line of the table, up to 60)");
    add_workload_flags(compare);
    compare.add_option("--size", options_.sizes, "Sizes in bytes")
        ->delimiter(',')
        ->transform(byte_size_);
    compare.add_option("--fragments", options_.fragment_counts, "Fragment counts")->delimiter(',');
    auto* const variant = compare
                              .add_option("--variant", options_.variants,
                                          "Settings of one variant; the first is the baseline")
                              ->type_name("[NAME:]KEY=VALUE,...");
    compare
        .add_option("--technique", options_.techniques,
                    "Switch these off and on instead, or \"all\"")
        ->delimiter(',')
        ->excludes(variant)
        ->excludes("--size")
        ->excludes("--fragments")
        ->excludes("--test");
    add_rounds(compare);
    compare.add_flag("--unpaced", options_.unpaced, "Let each variant go as fast as it can")
        ->excludes("--rate");
  }

  void add_techniques() {
    CLI::App& techniques = *app_.add_subcommand(
        "techniques", "Say what each technique gains on this host's RDMA device");
    add_node_flags(techniques);
    add_measure_flags(techniques, "How long to measure in all (90)");
    add_rounds(techniques);
  }

  void add_serve() {
    CLI::App& serve =
        *app_.add_subcommand("serve", "Run a node that takes part in selftests, until a signal");
    add_node_flags(serve);
    add_config(serve);
    serve.add_option("--cpu", options_.node.cpu, "Pin the first worker")
        ->check(CLI::Range(0, 1023));
    serve.add_flag("--until-eof", options_.until_eof, "End when the standard input does");
    serve.add_flag("--private", options_.is_private,
                   "Serve only the console whose key is the first line of the input");
    serve.add_option_function<unsigned>(
        "--session-timeout",
        [this](unsigned seconds) {
          options_.node.service.session_timeout = std::chrono::seconds{seconds};
        },
        "Seconds of silence from its console that end an lst session; 0 is never (100)");
  }

  void add_rounds(CLI::App& app) {
    app.add_option("--rounds", options_.rounds, "Turns that each variant gets (10)")
        ->check(CLI::Range(2, 1000));
  }

  void add_node_flags(CLI::App& app) {
    app.add_option("--net", net_, "tcp, o2ib, shm or ofi, with a number if the site's has one");
    app.add_option("--if", options_.node.interface, "The local interface, address or NID");
    app.add_option("--port", port_, "The TCP port of every node (988)")
        ->check(CLI::Range(1, 65535));
    app.add_option("--rdma-port", rdma_port_, "The RDMA port of every node (987)")
        ->check(CLI::Range(1, 65535));
    app.add_option("--send-path", send_path_, "How RDMA sends small payloads")
        ->check(CLI::IsMember({"auto", "inline", "chain", "copy"}));
    app.add_option("--engine", engine_, "How TCP moves data")
        ->check(CLI::IsMember({"auto", "uring", "epoll"}));
    app.add_option("--tls", tls_directory_, "Use TLS, with node.pem, node.key and ca.pem there")
        ->check(CLI::ExistingDirectory)
        ->type_name("DIR");
    app.add_option("--wait", wait_, "How an idle worker waits")
        ->check(CLI::IsMember({"auto", "busy", "sleep"}));
    app.add_option("--workers", options_.node.workers, "Event loops of each node (1)")
        ->check(CLI::Range(1, 64));
    app.add_option("--option", tunables_, "Set a tunable of the driver")->type_name("KEY=VALUE");
    app.add_flag("--verbose", options_.node.verbose, "Print all that the nodes log");
  }

  void add_measure_flags(CLI::App& app, const std::string& seconds_help) {
    app.add_option("--seconds", options_.seconds, seconds_help);
    app.add_option("--timeout", options_.workload.timeout_seconds,
                   "Seconds of silence after which a node has failed (5; across nets 10)")
        ->each([this](const std::string& /*value*/) { options_.has_timeout = true; });
    app.add_option("--cpus", options_.cpus, "Pin the client and the server process")
        ->delimiter(',')
        ->type_name("CLIENT,SERVER")
        ->check(CLI::Range(0, 1023).description(""));
    add_output_flags(app);
  }

  void add_workload_flags(CLI::App& app) {
    Workload& workload = options_.workload;
    add_choice(app, "--test", workload.test, "What an operation is");
    app.add_option("--concurrency", workload.concurrency,
                   "Operations in flight to each server, up to 1024 (1)");
    app.add_option("--rate", workload.rate, "Operations per second of each client");
    add_choice(app, "--memory", workload.memory, "Where the buffers lie");
    app.add_option("--offset", workload.offset, "Where the data starts in its first page (0)");
    app.add_option("--work-ns", workload.work_ns,
                   "CPU that the client burns before each operation (0)");
    add_check(app);
  }

  // Turns the flags that are short for something else into that.
  void settle() {
    NodeSettings& node = options_.node;
    const bool takes_turns = options_.command == "compare" || options_.command == "techniques";

    const auto net = Net::parse(net_.empty() ? implied_net() : net_);
    if (!net) throw CLI::ValidationError{"--net", net.error().message()};
    node.net = *net;
    if (!has_driver(*net)) {
      throw CLI::ValidationError{
          "--net", fmt::format("there is no driver for {}{}: use tcp, o2ib, shm or ofi", *net,
                               lnd::missing_driver_advice(net->type))};
    }
    // Polling between paced operations would hide what they cost.
    node.wait = wait_from_name(wait_).value_or(takes_turns ? WaitMode::sleep : WaitMode::adaptive);

    if (!node.is_rdma() && send_path_ != "auto")
      throw CLI::ValidationError{"--send-path", "needs --net o2ib"};
    if (node.is_shm() && (port_ != 0 || rdma_port_ != 0))
      throw CLI::ValidationError{port_ != 0 ? "--port" : "--rdma-port", "an shm net has no port"};
    if (net->type != NetType::tcp && engine_ != "auto")
      throw CLI::ValidationError{"--engine", "needs --net tcp"};
    if (send_path_ != "auto") node.tunables["send_path"] = send_path_;
    if (engine_ != "auto") node.tunables["engine"] = engine_;
    if (!tls_directory_.empty()) {
      if (net->type != NetType::tcp) throw CLI::ValidationError{"--tls", "needs --net tcp"};
      node.tunables["tls_certificate"] = tls_directory_ + "/node.pem";
      node.tunables["tls_key"] = tls_directory_ + "/node.key";
      node.tunables["tls_ca"] = tls_directory_ + "/ca.pem";
    }
    if (const unsigned port = node.is_rdma() ? rdma_port_ : port_; port != 0) {
      node.tunables[node.port_tunable()] = std::to_string(port);
    }
    if (const unsigned port = node.is_rdma() ? port_ : rdma_port_; port != 0) {
      node.other_tunables[port_tunable_of(node.is_rdma() ? NetType::tcp : NetType::o2ib)] =
          std::to_string(port);
    }
    settle_console();
    for (const std::string& tunable : tunables_) {
      const std::size_t equals = tunable.find('=');
      if (equals == std::string::npos)
        throw CLI::ValidationError{"--option", tunable + " is not KEY=VALUE"};
      node.tunables[tunable.substr(0, equals)] = tunable.substr(equals + 1);
    }

    if (!options_.cpus.empty() && options_.cpus.size() != 2) {
      throw CLI::ValidationError{"--cpus", "takes two numbers, CLIENT,SERVER"};
    }
    if (!options_.cpus.empty()) node.cpu = options_.cpus[0];
    if (options_.seconds && !(*options_.seconds >= 0.001 && *options_.seconds <= max_seconds)) {
      throw CLI::ValidationError{"--seconds", fmt::format("must be from 0.001 to {}", max_seconds)};
    }
  }

  // An lst console outlives its command and leaves the working directory, so files are read now.
  void settle_console() {
    NodeSettings& node = options_.node;
    for (const std::string& path : config_paths_) {
      auto file = ConfigFile::read(path);
      if (!file) throw CLI::ValidationError{"--config", file.error().message()};
      node.config.push_back(*std::move(file));
    }
    node.needs_lnetd = !admin_socket_.empty();
    const char* const named = std::getenv("ULNET_ADMIN");
    const std::string socket = node.needs_lnetd ? admin_socket_
                               : named != nullptr && *named != '\0'
                                   ? named
                                   : std::string{admin::default_socket_path};
    std::error_code ignored;
    node.admin_socket =
        options_.command.empty() ? std::filesystem::absolute(socket, ignored).string() : socket;
  }

  // The first net that the program could join. It reaches nets of other types through routers.
  std::string implied_net() const {
    std::vector<std::string> nids = options_.to;
    nids.insert(nids.end(), options_.from.begin(), options_.from.end());
    nids.push_back(options_.node.interface);
    for (const std::string& list : nids) {
      const std::size_t at = list.find('@');
      if (at == std::string::npos) continue;
      std::string name = list.substr(at + 1, list.find_first_of(", ", at) - at - 1);
      if (const auto net = Net::parse(name); !net || has_driver(*net)) return name;
    }
    return options_.command == "techniques" || send_path_ != "auto" ? "o2ib" : "tcp";
  }

  CLI::App app_{"Measures LNet between ulnet nodes, kernel nodes or both.", "lnet-selftest"};
  CLI::Validator byte_size_ = CLI::AsSizeValue{false}.description("");
  Options options_;
  std::string net_, wait_, tls_directory_, send_path_ = "auto", engine_ = "auto";
  unsigned port_ = 0, rdma_port_ = 0;
  std::string admin_socket_;
  std::vector<std::string> tunables_, config_paths_;
};

}  // namespace

std::variant<Options, int> parse_options(const std::vector<std::string>& arguments) {
  return FlagReader{}.parse(arguments);
}

Result<NodeSettings> parse_node_flags(const std::vector<std::string>& arguments) {
  return FlagReader{}.parse_node(arguments);
}

}  // namespace ulnet::selftest
