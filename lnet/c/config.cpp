// Importing and exporting a node's configuration.
#include "lnet/c/handles.hpp"

using namespace ulnet;
using namespace ulnet::c;

namespace {

int import_one(ulnet_node& self, const ConfigFile& file, std::uint32_t flags) {
  constexpr std::uint32_t modes = ULNET_IMPORT_REMOVE | ULNET_IMPORT_REPLACE;
  if (const int status = check_flags(flags, modes | ULNET_IMPORT_DRY_RUN | ULNET_IMPORT_LENIENT)) {
    return status;
  }
  if (const int status = check_outside_callback(*self.node)) return status;
  if ((flags & modes) == modes) {
    return report(Errc::invalid_argument, "an import cannot both remove and replace");
  }
  ImportOptions options{.dry_run = (flags & ULNET_IMPORT_DRY_RUN) != 0,
                        .lenient = (flags & ULNET_IMPORT_LENIENT) != 0};
  if ((flags & ULNET_IMPORT_REMOVE) != 0) options.mode = ImportMode::remove;
  if ((flags & ULNET_IMPORT_REPLACE) != 0) options.mode = ImportMode::replace;

  const ImportReport outcome = self.admin->import_config({file}, options);
  if (self.log) {
    for (const auto& warning : outcome.warnings) self.log(LogLevel::warning, warning);
  }
  if (outcome) return 0;
  std::string lines;
  for (const auto& problem : outcome.errors) {
    if (!lines.empty()) lines += '\n';
    lines += problem.error.message();
  }
  return report(outcome.errors.front().error.code, lines);
}

}  // namespace

int ulnet_config_import_file(ulnet_node* node, const char* path, uint32_t flags) {
  return guarded({{"node", node}, {"path", path}}, [&] {
    const auto file = ConfigFile::read(path);
    return file ? import_one(*node, *file, flags) : status_of(file);
  });
}

int ulnet_config_import_text(ulnet_node* node, const char* text, uint32_t flags) {
  return guarded({{"node", node}, {"text", text}}, [&] {
    return import_one(*node, {"config", text}, flags);
  });
}

int ulnet_config_export(ulnet_node* node, uint32_t form, char** text) {
  if (form > ULNET_EXPORT_METRICS) return report(Errc::invalid_argument, "no such form of export");
  return guarded({{"node", node}, {"text", text}}, [&] {
    const std::string exported =
        form == ULNET_EXPORT_METRICS
            ? node->admin->metrics()
            : node->admin->export_config(form == ULNET_EXPORT_FULL ? ExportForm::full
                                                                   : ExportForm::backup);
    char* copy = ::strdup(exported.c_str());
    if (copy == nullptr) return report(Errc::no_memory);
    *text = copy;
    return 0;
  });
}

int ulnet_config_listen(ulnet_node* node, const char* socket_path, const char* monitoring_group) {
  return guarded({{"node", node}, {"socket_path", socket_path}}, [&] {
    return status_of(
        node->admin->listen(socket_path, monitoring_group == nullptr ? "" : monitoring_group));
  });
}
