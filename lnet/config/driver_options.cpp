#include "lnet/config/driver_options.hpp"

#include <ulnet/lnd/nid_ranges.hpp>
#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "lnet/config/words.hpp"

namespace ulnet::config {
namespace {

// What kernel drivers take, in any release. Those that our driver declares too have an effect.
constexpr std::string_view kernel_common_keys =
    "credits peer_credits peer_buffer_credits peer_timeout conns_per_peer timeout tos nscheds "
    "keepalive";
constexpr std::string_view kernel_tcp_keys =
    "accept accept_port accept_port_bulk accept_backlog accept_timeout sock_timeout nagle "
    "tx_buffer_size rx_buffer_size keepalive_idle keepalive_count keepalive_intvl min_reconnectms "
    "max_reconnectms typed_conns min_bulk enable_csum zc_min_payload nconnds nconnds_max "
    "enable_irq_affinity skip_mr_route_setup eager_ack round_robin nonblk_zcack zc_recv "
    "zc_recv_min_nfrags inject_csum_error backoff_init backoff_max protocol";
constexpr std::string_view kernel_o2ib_keys =
    "peer_credits_hiw peercredits_hiw concurrent_sends service ipif_name retry_count "
    "rnr_retry_count ib_mtu cksum wrq_sge require_privileged_port use_privileged_port ntx "
    "map_on_demand fmr_pool_size fmr_flush_trigger fmr_cache use_fastreg_gaps dev_failover "
    "pmr_pool_size";

// Each lists the names of one setting.
constexpr std::string_view tunable_synonyms[] = {"timeout sock_timeout",
                                                 "peercredits_hiw peer_credits_hiw"};

std::string_view kernel_keys(NetType type) {
  return type == NetType::tcp ? kernel_tcp_keys : type == NetType::o2ib ? kernel_o2ib_keys : "";
}

bool is_kernel_key(NetType type, std::string_view form) {
  return is_one_of(form, kernel_common_keys) || is_one_of(form, kernel_keys(type));
}

std::span<const lnd::Tunable> declared_for(const Environment& environment, NetType type) {
  const auto driver = environment.drivers.find(type);
  if (driver == environment.drivers.end()) return {};
  return driver->second;
}

}  // namespace

const lnd::Tunable* declared_tunable(std::span<const lnd::Tunable> declared, std::string_view key) {
  const std::string form = key_form(key);
  for (const auto& tunable : declared) {
    if (tunable.name == form) return &tunable;
  }
  for (const auto names : tunable_synonyms) {
    for (const auto& tunable : declared) {
      if (is_one_of(form, names) && is_one_of(tunable.name, names)) return &tunable;
    }
  }
  return nullptr;
}

bool lists_nids(std::string_view name) { return is_one_of(name, "allow_nids tls_routers"); }

bool is_protection(std::string_view name) {
  return (name.starts_with("tls_") && name != "tls_kernel") || lists_nids(name) ||
         is_one_of(name,
                   "accept allow_users check_address require_privileged_port use_privileged_port "
                   "anonymous "
                   "bind_device max_connections max_connections_per_address max_handshakes "
                   "privileged_ports sink_key expose_gaps clear_sinks");
}

bool is_port(std::string_view name) {
  return is_one_of(name, "accept_port accept_port_bulk service");
}

std::vector<std::pair<std::string, std::string>> split_tunables(std::string_view text) {
  std::vector<std::pair<std::string, std::string>> pairs;
  for (const auto piece : split(text, ",")) {
    const auto equals = piece.find('=');
    if (equals != piece.npos) {
      pairs.emplace_back(piece.substr(0, equals), piece.substr(equals + 1));
    } else if (!pairs.empty() && (lists_nids(key_form(pairs.back().first)) ||
                                  key_form(pairs.back().first) == "allow_users")) {
      pairs.back().second.append(" ").append(piece);
    } else {
      pairs.emplace_back(piece, "");
    }
  }
  return pairs;
}

bool is_other_drivers_tunable(const Environment& environment, NetType type, std::string_view key) {
  const std::string form = key_form(key);
  return declared_tunable(declared_for(environment, type), key) == nullptr &&
         !is_kernel_key(type, form) &&
         (is_kernel_key(NetType::tcp, form) || is_kernel_key(NetType::o2ib, form));
}

void request_driver_option(Reading& reading, const Place& place, NetType type, std::string_view key,
                           std::string_view text) {
  auto& values = reading.config.driver_options[type];
  if (declared_tunable(declared_for(reading.environment, type), key) == nullptr ||
      !parse_decimal_or_hex<std::int64_t>(text)) {
    return request_tunable(reading, place, type, key, text, values);
  }
  Diagnostics deferred;
  Reading apart{reading.environment, deferred};
  request_tunable(apart, place, type, key, text, values);
  const auto report = deferred.report();
  for (const auto& problem : report.errors) {
    reading.config.driver_errors.emplace(type, problem.error);
  }
}

void request_tunable(Reading& reading, const Place& place, NetType type, std::string_view key,
                     std::string_view text, TunableValues& values) {
  auto& diagnostics = reading.diagnostics;
  const auto declared = declared_for(reading.environment, type);
  const auto* tunable = declared_tunable(declared, key);
  const std::string form = key_form(key);
  if (tunable == nullptr && !is_kernel_key(type, form)) {
    auto known = split(kernel_keys(type), " ");
    for (const auto name : split(kernel_common_keys, " ")) known.push_back(name);
    for (const auto& each : declared) known.push_back(each.name);
    // Without the driver, there is no telling which keys are its own.
    return diagnostics.unknown_key(place, key, fmt::format("the tunables of {}", Net{type, 0}),
                                   known, reading.environment.lenient || declared.empty());
  }
  std::string value{trim(text)};
  if (value.empty())
    return diagnostics.error(place, fail(Errc::invalid_argument, "no value for {}", key));
  if (tunable == nullptr) {
    if (form == "ipif_name") {
      values[form] = value;
    } else if (parse_boolean(value) ||
               diagnostics.check(place, parse_integer(key, value, INT32_MIN, UINT32_MAX))) {
      diagnostics.no_effect(form);
      values[form] = value;
    }
    return;
  }
  const std::string name{tunable->name};
  if (const auto flag = parse_boolean(value); flag && tunable->min == 0 && tunable->max == 1) {
    value = *flag ? "1" : "0";
  }
  if (lists_nids(name) && !diagnostics.check(place, lnd::NidRanges::parse(name, value))) return;
  const auto checked = lnd::Tunables::resolve({tunable, 1}, {{name, value}});
  // Where they are no value of their own, the kernel takes 0 and -1 to ask for the default.
  if (!checked && tunable->min < tunable->max && (value == "-1" || value == "0")) return;
  if (diagnostics.check(place, checked)) values[name] = checked->text(name);
}

}  // namespace ulnet::config
