// Modprobe options, route tables and YAML, through the readers and the planner.
#include <ulnet/lnd/driver.hpp>
#include "lnet/config/apply.hpp"
#include "lnet/config/readers.hpp"
#include "tests/fuzz/harness/target.hpp"
#include "tests/fuzz/targets/config_samples.hpp"

namespace ulnet::fuzz {
namespace {

struct Planned {
  config::Config config;
  config::State state;
  ImportReport report;
};

Planned plan(const config::Environment& environment, const std::string& text) {
  config::Diagnostics diagnostics;
  config::Reading reading{environment, diagnostics};
  read_files(reading, {{"lnet.conf", text}});
  Planned planned{reading.config, {}, {}};
  if (!diagnostics.gave_up())
    planned.state = with_added({}, reading.config, environment, diagnostics);
  planned.report = diagnostics.report();
  return planned;
}

std::string as_windows_saves_it(const std::string& text) {
  std::string saved = "\xef\xbb\xbf";
  for (const char letter : text)
    saved += letter == '\n' ? std::string{"\r\n"} : std::string{letter};
  return saved;
}

void fuzz_config(std::span<const std::byte> input) {
  static const config::Environment environment{config::Host::current(),
                                               {{NetType::tcp, lnd::tunables_of(*tcp_driver())}}};
  const std::string text = text_of(input);
  const Planned planned = plan(environment, text);
  for (const auto& problem : planned.report.errors) {
    require(!problem.error.detail.empty(), "an error names no cause");
  }
  if (!planned.report) return;

  const auto require_same = [&](const config::State& state, std::string_view when) {
    const auto changes = describe_changes(planned.state, state, environment);
    require(changes.empty(), "{}: {}", when, fmt::join(changes, "; "));
  };
  config::Diagnostics again;
  const auto twice = with_added(planned.state, planned.config, environment, again);
  if (!again.failed()) require_same(twice, "importing twice");
  with_removed(planned.state, planned.config, again);

  if (std::any_of(text.begin(), text.end(), [](unsigned char c) { return c == '\r' || c > 127; })) {
    return;
  }
  const Planned saved = plan(environment, as_windows_saves_it(text));
  require(static_cast<bool>(saved.report), "a good file is refused with CRLF and a BOM");
  require_same(saved.state, "with CRLF and a BOM");
}

}  // namespace

Target config_target() {
  return {fuzz_config, [] {
            std::vector<Bytes> seeds;
            for (const char* text : config_samples) seeds.push_back(bytes_of(text));
            seeds.push_back(bytes_of(std::string_view{"\xff\xfen\0e\0t\0:\0\r\0\n\0", 14}));
            return seeds;
          }};
}

}  // namespace ulnet::fuzz
