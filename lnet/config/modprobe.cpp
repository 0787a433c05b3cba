// modprobe's syntax, and the options of LNet's modules.
#include <algorithm>

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "lnet/config/driver_options.hpp"
#include "lnet/config/limits.hpp"
#include "lnet/config/readers.hpp"
#include "lnet/config/settings.hpp"
#include "lnet/config/words.hpp"

namespace ulnet::config {
namespace {

constexpr std::string_view lnet_modules = "lnet ksocklnd ko2iblnd lnet_selftest libcfs";
constexpr std::string_view directives = "options alias install remove blacklist softdep weakdep";
constexpr std::string_view topology_options = "networks ip2nets routes forwarding";
constexpr std::string_view acceptor_options =
    "accept accept_port accept_port_bulk accept_backlog accept_timeout";
constexpr std::string_view kernel_lnet_options =
    "auto_down lock_prim_nid dead_router_check_interval config_on_load "
    "use_tcp_bonding rnet_htable_size portal_rotor local_nid_dist_zero enable_sysctl_setup "
    "cpu_npartitions cpu_pattern";
constexpr std::string_view kernel_selftest_options =
    "session_timeout rpc_timeout brw_srv_workitems ping_srv_workitems brw_inject_errors";

// A line with its continuations joined.
struct Statement {
  std::string text;
  unsigned first_line = 0;
  std::vector<std::size_t> breaks{};  // Where each further line starts in the text.

  unsigned line_at(std::size_t offset) const {
    return first_line + (std::upper_bound(breaks.begin(), breaks.end(), offset) - breaks.begin());
  }
};

Statement next_statement(std::string_view& text, unsigned& line_number) {
  Statement statement{{}, line_number + 1};
  while (!text.empty() && statement.text.size() <= max_option_line_bytes) {
    const auto end = std::min(text.find('\n'), text.size());
    auto line = text.substr(0, end);
    text.remove_prefix(std::min(end + 1, text.size()));
    ++line_number;
    const bool continued = trim(line).ends_with('\\');
    statement.text += continued ? line.substr(0, line.rfind('\\')) : line;
    if (!continued) break;
    statement.breaks.push_back(statement.text.size());
  }
  return statement;
}

struct Word {
  std::string text;
  std::size_t offset;
};

// Takes the quotes off. Spaces around the first '=', or after a ',', do not end a word.
Result<std::vector<Word>> words_of(std::string_view line) {
  std::vector<Word> words;
  bool in_word = false, in_single = false, in_double = false, quoted = false;
  for (std::size_t i = 0; i < line.size(); ++i) {
    const char letter = line[i];
    if (!in_single && !in_double && letter == '#') break;
    if (!in_single && !in_double && (letter == ' ' || letter == '\t')) {
      in_word = false;
      continue;
    }
    if (!in_word) {
      const auto next = line.substr(i, line.find_first_of(" \t\"'", i) - i);
      const bool goes_on =
          !words.empty() && !quoted &&
          (letter == '=' || (next.find('=') == next.npos && (words.back().text.ends_with('=') ||
                                                             words.back().text.ends_with(','))));
      if (!goes_on) words.push_back({{}, i});
      in_word = true;
      quoted = false;
    }
    if (letter == '"' || (letter == '\'' && !in_double)) {
      bool& inside = letter == '"' ? in_double : in_single;
      inside = !inside;
      quoted = true;
    } else {
      words.back().text += letter;
    }
  }
  if (in_single || in_double) {
    return fail(Errc::invalid_argument,
                "the quote in '{}' is not closed; to go on in the next line, end this one with \\",
                words.back().text);
  }
  return words;
}

// For "options MODULE ..." with a module that is not LNet's: a suggestion, if it seems mistyped.
std::string module_meant_by(const std::vector<std::string_view>& words) {
  if (words[1].find('=') != words[1].npos) return {};
  const bool has_lnets_keys = std::any_of(words.begin() + 2, words.end(), [](const auto word) {
    return is_one_of(key_form(word.substr(0, word.find('='))), topology_options);
  });
  return has_lnets_keys ? "; did you mean 'lnet'?" : suggestion(words[1], split(lnet_modules, " "));
}

void read_lnet_setting(Reading& reading, const ModuleOption& option) {
  auto known = split(topology_options, " ");
  for (const auto& key : setting_keys()) {
    if (!key.option.empty()) known.push_back(key.option);
    if (key.option.empty() || key.option != key_form(option.key)) continue;
    if (key.name != "discovery") return request_setting(reading, option.place, key, option.value);
    const auto disabled = parse_integer(option.key, option.value, 0, 1);
    if (reading.diagnostics.check(option.place, disabled)) {
      request_setting(reading, option.place, key, *disabled != 0 ? "0" : "1");
    }
    return;
  }
  for (const auto list : {acceptor_options, kernel_lnet_options}) {
    for (const auto name : split(list, " ")) known.push_back(name);
  }
  reading.diagnostics.unknown_key(option.place, option.key, "options lnet", known,
                                  reading.environment.lenient);
}

void read_forwarding(Reading& reading, const ModuleOption& option) {
  const std::string word = to_lower(trim(option.value));
  if (is_one_of(word, "enabled disabled")) {
    reading.config.settings["routing"] = {option.place, word == "enabled" ? 1U : 0U};
  } else if (!word.empty()) {
    reading.diagnostics.error(
        option.place,
        fail(Errc::invalid_argument, "invalid value '{}' for forwarding: use enabled or disabled",
             option.value));
  }
}

void read_lnet_option(Reading& reading, const ModuleOption& option) {
  const std::string key = key_form(option.key);
  auto& driver_options = reading.config.driver_options;
  if (key == "networks") {
    read_networks(reading, {option.place, {}}, option.value);
  } else if (key == "ip2nets") {
    read_ip2nets(reading, {option.place, {}}, option.value);
  } else if (key == "routes") {
    if (trim(option.value).empty()) reading.config.emptied_sections.insert("route");
    read_routes(reading, option.place, option.value);
  } else if (key == "forwarding") {
    read_forwarding(reading, option);
  } else if (is_one_of(key, acceptor_options)) {
    request_tunable(reading, option.place, NetType::tcp, key, option.value,
                    driver_options[NetType::tcp]);
    // To a kernel, a high port does not end the need for privilege.
    if (key == "accept_port") driver_options[NetType::tcp].emplace("privileged_ports", "1");
  } else if (key == "peer_buffer_credits") {
    for (const auto& driver : reading.environment.drivers) {
      TunableValues fallback;  // A driver's own option of this name wins.
      request_tunable(reading, option.place, driver.first, key, option.value, fallback);
      driver_options[driver.first].merge(fallback);
    }
  } else if (key == "live_router_check_interval") {
    // Its name up to Lustre 2.12. Sites give both, and then the newer one holds.
    const auto& setting = *find_setting("alive_router_check_interval");
    if (!reading.config.settings.contains(setting.name)) {
      request_setting(reading, option.place, setting, option.value);
    }
  } else if (is_one_of(key, kernel_lnet_options)) {
    reading.diagnostics.no_effect(key);
  } else {
    read_lnet_setting(reading, option);
  }
}

void read_module_option(Reading& reading, const ModuleOption& option) {
  reading.diagnostics.enter("options");
  const std::string key = key_form(option.key);
  if (option.module == "lnet") {
    read_lnet_option(reading, option);
  } else if (option.module == "ksocklnd" || option.module == "ko2iblnd") {
    const auto type = option.module == "ksocklnd" ? NetType::tcp : NetType::o2ib;
    request_driver_option(reading, option.place, type, option.key, option.value);
  } else if (option.module == "libcfs" || is_one_of(key, kernel_selftest_options)) {
    reading.diagnostics.no_effect(key);
  } else {
    reading.diagnostics.unknown_key(option.place, option.key, "options lnet_selftest",
                                    split(kernel_selftest_options, " "),
                                    reading.environment.lenient);
  }
}

}  // namespace

std::vector<ModuleOption> parse_modprobe(Diagnostics& diagnostics, const std::string& name,
                                         std::string_view text) {
  std::vector<ModuleOption> options;
  for (unsigned line_number = 0; !text.empty() && !diagnostics.gave_up();) {
    const Statement statement = next_statement(text, line_number);
    const auto place_of = [&](std::size_t offset) {
      return fmt::format("{}:{}", name, statement.line_at(offset));
    };
    if (statement.text.size() > max_option_line_bytes) {
      diagnostics.give_up(place_of(0), fail(Errc::too_large, "a line is above the limit of {} MiB",
                                            max_option_line_bytes >> 20));
      break;
    }
    const auto content = trim(statement.text);
    if (content.starts_with('#') && !statement.breaks.empty() &&
        trim(std::string_view{statement.text}.substr(statement.breaks.back()))
            .starts_with("options")) {
      diagnostics.warn(place_of(statement.breaks.back()),
                       "this line is part of a comment, since the one before ends in \\");
    }
    if (content.empty() || content[0] == '#') continue;
    const auto head = split(content.substr(0, content.find('#')), blanks);
    const std::string directive = to_lower(head[0]);
    if (!is_one_of(directive, directives)) {
      const bool stray = head[0].find('=') != head[0].npos;
      diagnostics.error(place_of(0), fail(Errc::invalid_argument,
                                          "invalid key '{}': no modprobe directive{}", head[0],
                                          stray ? "; does the line before lack a \\ at its end?"
                                                : suggestion(head[0], split(directives, " "))));
    }
    if (directive != "options" || head.size() < 2) continue;
    const std::string module = key_form(head[1]);
    if (head[1].find('=') != head[1].npos) {
      diagnostics.error(place_of(0),
                        fail(Errc::invalid_argument,
                             "no module is named before '{}'; try 'options lnet ...'", head[1]));
    }
    if (module.starts_with("ko2iblnd_")) {
      diagnostics.warn(place_of(0), fmt::format("the options of the alias {} are not applied; give "
                                                "those that this host needs to ko2iblnd",
                                                head[1]));
    }
    if (!is_one_of(module, lnet_modules)) {
      if (const auto hint = module_meant_by(head); !hint.empty()) {
        diagnostics.warn(place_of(0),
                         fmt::format("the options of module '{}' are ignored{}", head[1], hint));
      }
      continue;
    }
    const auto words = words_of(statement.text);
    if (!diagnostics.check(place_of(0), words)) continue;
    for (std::size_t i = 2; i < words->size(); ++i) {
      const std::string& word = (*words)[i].text;
      const auto equals = std::min(word.find('='), word.size());
      options.push_back({place_of((*words)[i].offset), module, word.substr(0, equals),
                         word.substr(std::min(equals + 1, word.size()))});
    }
  }
  return options;
}

void read_module_options(Reading& reading, const std::vector<ModuleOption>& options) {
  std::map<std::pair<std::string, std::string>, const ModuleOption*> last;
  for (const auto& option : options) {
    auto& slot = last[{option.module, key_form(option.key)}];
    if (slot != nullptr) {
      reading.diagnostics.warn(option.place, fmt::format("{} was set at {} too; the last one wins",
                                                         option.key, slot->place));
    }
    slot = &option;
  }
  const auto* networks = last[{"lnet", "networks"}];
  const auto* ip2nets = last[{"lnet", "ip2nets"}];
  const auto is_set = [](const ModuleOption* each) { return each && !trim(each->value).empty(); };
  if (is_set(networks) || is_set(ip2nets)) reading.config.default_net.reset();
  if (is_set(networks) && is_set(ip2nets)) {
    reading.diagnostics.enter("options");
    reading.diagnostics.error(
        ip2nets->place, fail(Errc::invalid_argument,
                             "ip2nets cannot be given together with networks (at {}); remove one",
                             networks->place));
  }
  for (const auto& option : options) {
    if (reading.diagnostics.gave_up()) return;
    if (last[{option.module, key_form(option.key)}] == &option) read_module_option(reading, option);
  }
}

}  // namespace ulnet::config
