#include <filesystem>

#include "selftest/cli/commands.hpp"
#include "selftest/cli/lst_client.hpp"
#include "selftest/cli/output.hpp"
#include "selftest/system/signals.hpp"

int main(int argc, char** argv) {
  using namespace ulnet::selftest;
  const std::vector<std::string> line{argv + 1, argv + argc};
  if (std::filesystem::path{argv[0]}.filename() == "lst") return run_as_lst(line);
  if (is_lst_command(line)) return run_lst_command(line);

  const auto parsed = parse_options(line);
  if (const int* status = std::get_if<int>(&parsed)) return *status;
  const auto& options = std::get<Options>(parsed);
  if (auto writable = check_outputs(options); !writable) return complain(writable.error());
  if (options.command == "report") return report_command(options);
  if (options.command == "diff") return diff_command(options);

  if (!options.node.tunables.empty() || options.to.empty()) {
    if (auto tunables = resolve_tunables(options.node); !tunables)
      return complain(tunables.error());
  }
  catch_stop_signals();
  if (options.command == "serve") return serve_command(options);
  if (options.command == "survey") return survey_command(options);
  if (options.command == "compare") return compare_command(options);
  if (options.command == "techniques") return techniques_command(options);
  return run_command(options);
}
