// Configures a node from the files of a Lustre site, and lets ulnetctl manage it.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <ulnet/node.hpp>

namespace ulnet {

namespace admin {
class Service;
}

#pragma GCC visibility push(default)

// lnetctl YAML or modprobe options; see lnet.conf(5).
struct ConfigFile {
  std::string name;  // For messages.
  std::string text;

  // "-" is the standard input.
  static Result<ConfigFile> read(const std::string& path);
};

enum class ImportMode : std::uint8_t {
  add,     // What the files name is added or updated.
  remove,  // What they name is removed.
  // The node comes to match them; what is the same is left alone. It is refused if the last net,
  // all routes or a protection would go by omission, as after a file was cut short.
  replace,
  force_replace,  // The same, and nothing is refused for what it takes away.
};

struct ImportOptions {
  ImportMode mode = ImportMode::add;
  bool dry_run = false;  // Validate, and list the changes without making them.
  bool lenient = false;  // An unknown key is a warning.
};

struct ImportReport {
  struct Problem {
    std::string section;  // "net", "route", ...
    Error error;          // `no_device` if waiting for an interface may cure it.
  };
  std::vector<Problem> errors;  // If there are any, nothing was changed.
  std::vector<std::string> warnings;
  std::vector<std::string> changes;  // Each starts with "+", "-" or "~".

  explicit operator bool() const { return errors.empty(); }
};

enum class ExportForm : std::uint8_t {
  full,    // With states and counters.
  backup,  // All that was set, and no default.
};

struct AdminOptions {
  // Tunables that override whatever a file or a command gives, such as a port.
  std::map<NetType, std::map<std::string, std::string>> forced_tunables{};
  // Commands of the program's own, by name, for its user and root. Each turns the request's one
  // argument into the text of the reply. They may block, and several may run at once.
  std::map<std::string, std::function<Result<std::string>(const std::string&)>> commands{};
  // Carries out `ulnetctl reload`: it reads the program's files again, and passes them and these
  // options to Admin::import_config(). Several calls may run at once.
  std::function<ImportReport(const ImportOptions&)> reload{};
};

// Any thread may call, but not from an event handler. It must be destroyed before its node.
class Admin {
 public:
  explicit Admin(Node& node, AdminOptions options = {});
  ~Admin();

  // The files are checked together and applied whole, or not at all.
  [[nodiscard]] ImportReport import_config(const std::vector<ConfigFile>& files,
                                           const ImportOptions& options = {});
  std::string export_config(ExportForm form) const;

  // In Prometheus's text format.
  std::string metrics() const;

  // Serves ulnetctl on a Unix socket until this is destroyed. The process's user and root may
  // change the node; members of the group, if one is named, may look.
  Result<void> listen(const std::string& socket_path, const std::string& monitoring_group = {});

 private:
  std::unique_ptr<admin::Service> service_;
};

#pragma GCC visibility pop

}  // namespace ulnet
