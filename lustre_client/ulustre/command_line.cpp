#include "lustre_client/ulustre/command_line.hpp"

#include <getopt.h>

#include <algorithm>

#include <ulnet/support/text.hpp>

namespace ulnet::lustre {

const std::string_view usage_text = R"(Usage: ulustre COMMAND [OPTION]... SOURCE [LOCAL_PATH]
Reads a Lustre filesystem, with no kernel module.
SOURCE is MGSNID[:FAILOVER_NID]...:/FSNAME[/PATH], such as 192.0.2.1@tcp:/scratch/data.

  ls [-l] [-a] SOURCE         list a directory; -l with attributes, -a with hidden names
  stat SOURCE                 show a file's attributes
  cat SOURCE                  write a file to the standard output
  cp [-r] [-j N] SOURCE DEST  copy a file, or with -r a tree, N files at once (default 32)
  df SOURCE                   show the filesystem's size and use
  getstripe SOURCE            show a file's layout, or a directory's stripes
  mount [--allow-other] SOURCE DIR
                              mount read-only, and stay until it is unmounted

  -c, --config FILE     the site's lnet.conf or modprobe options; may be repeated
  -i, --interface NAME  without a config, the interface to use (default: the first one up)
  -t, --timeout SECONDS give up on a server that is away so long (default: wait)
  -q, --quiet           print no notes and no progress
  -h, --help, --version

The host needs CAP_NET_BIND_SERVICE, and an address that no other LNet node uses.
)";

namespace {

enum LongOption : int { allow_other_option = 256, version_option };

Result<unsigned> parse_count(std::string_view option, std::string_view text, unsigned most) {
  const auto count = parse_number<unsigned>(text);
  if (count && *count >= 1 && *count <= most) return *count;
  return fail(Errc::invalid_argument, "{} takes a number from 1 to {}, not '{}'", option, most,
              text);
}

Result<void> take_option(CommandLine& line, int option, const char* value) {
  if (option == 'c') line.config_files.emplace_back(value);
  if (option == 'i') line.interface = value;
  line.is_quiet |= option == 'q';
  line.is_long |= option == 'l';
  line.shows_hidden |= option == 'a';
  line.is_recursive |= option == 'r' || option == 'R';
  line.allows_others |= option == allow_other_option;
  if (option == 'j') {
    const auto jobs = parse_count("--jobs", value, 256);
    if (!jobs) return jobs.error();
    line.jobs = *jobs;
  }
  if (option == 't') {
    const auto seconds = parse_count("--timeout", value, 1'000'000);
    if (!seconds) return seconds.error();
    line.timeout = std::chrono::seconds{*seconds};
  }
  return {};
}

Result<void> check_options(const CommandLine& line) {
  const auto only_for = [&](std::string_view options, std::string_view command) {
    return fail(Errc::invalid_argument, "{} {}, not {}", options, command, line.command);
  };
  if ((line.is_long || line.shows_hidden) && line.command != "ls") {
    return only_for("-l and -a are for", "ls");
  }
  if ((line.is_recursive || line.jobs != CommandLine{}.jobs) && line.command != "cp") {
    return only_for("-r and -j are for", "cp");
  }
  if (line.allows_others && line.command != "mount")
    return only_for("--allow-other is for", "mount");
  if (!line.interface.empty() && !line.config_files.empty()) {
    return fail(Errc::invalid_argument, "give --interface or --config, not both");
  }
  if (line.interface.find_first_of("(),\"'\\#[] \t\r\n") != std::string::npos) {
    return fail(Errc::invalid_argument, "'{}' is not the name of an interface", line.interface);
  }
  return {};
}

}  // namespace

Result<CommandLine> CommandLine::parse(int argc, char** argv) {
  const option options[] = {{"config", required_argument, nullptr, 'c'},
                            {"interface", required_argument, nullptr, 'i'},
                            {"timeout", required_argument, nullptr, 't'},
                            {"jobs", required_argument, nullptr, 'j'},
                            {"quiet", no_argument, nullptr, 'q'},
                            {"recursive", no_argument, nullptr, 'r'},
                            {"allow-other", no_argument, nullptr, allow_other_option},
                            {"help", no_argument, nullptr, 'h'},
                            {"version", no_argument, nullptr, version_option},
                            {}};
  CommandLine line;
  for (int option = 0;
       (option = getopt_long(argc, argv, ":c:i:t:j:qlarRh", options, nullptr)) > 0;) {
    if (option == 'h' || option == version_option) {
      line.command = option == 'h' ? "help" : "version";
      return line;
    }
    if (option == ':') return fail(Errc::invalid_argument, "{} needs a value", argv[optind - 1]);
    if (option == '?') {
      const bool is_letter = optopt > 0 && optopt < allow_other_option;
      return fail(Errc::invalid_argument, "unknown option '{}'",
                  is_letter ? std::string{'-', static_cast<char>(optopt)} : argv[optind - 1]);
    }
    if (const auto taken = take_option(line, option, optarg); !taken) return taken.error();
  }

  const std::span<char*> words{argv + optind, argv + argc};
  if (words.empty()) return fail(Errc::invalid_argument, "no command");
  line.command = words[0];
  const auto is_one_of = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, line.command) != names.end();
  };
  const bool has_local_path = is_one_of({"cp", "mount"});
  if (!has_local_path && !is_one_of({"ls", "stat", "cat", "df", "getstripe"})) {
    return fail(Errc::invalid_argument, "unknown command '{}'", line.command);
  }
  if (words.size() != (has_local_path ? 3 : 2)) {
    return fail(Errc::invalid_argument, "{} takes one source{}", line.command,
                has_local_path ? " and one local path" : "");
  }
  if (const auto sound = check_options(line); !sound) return sound.error();
  line.source = words[1];
  if (has_local_path) line.local_path = words[2];
  auto address = Address::parse(line.source);
  if (!address) return address.error();
  line.address = std::move(*address);
  return line;
}

}  // namespace ulnet::lustre
