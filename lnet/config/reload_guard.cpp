#include "lnet/config/reload_guard.hpp"

#include <algorithm>

#include <ulnet/support/format.hpp>

#include "lnet/config/apply.hpp"
#include "lnet/config/driver_options.hpp"
#include "lnet/config/readers.hpp"
#include "lnet/config/settings.hpp"
#include "lnet/config/words.hpp"

namespace ulnet::config {
namespace {

// Whether the text may stop in the middle of a value or of a continued line.
bool ends_abruptly(std::string_view text) {
  if (trim(text).ends_with('\\')) return true;
  const auto last_line = trim(text.substr(text.rfind('\n') + 1));
  return !last_line.empty() && last_line.find('#') == text.npos &&
         std::string_view{"\"'})"}.find(last_line.back()) == text.npos &&
         !last_line.ends_with("}]") && !last_line.ends_with("[]");
}

class ReloadGuard {
 public:
  ReloadGuard(const Reload& reload, const Environment& environment, Diagnostics& diagnostics)
      : reload_(reload),
        from_(reload.from),
        to_(reload.to),
        environment_(environment),
        diagnostics_(diagnostics) {}

  void check() {
    diagnostics_.enter("file");
    for (const auto& [name, text] : reload_.files) check_file(name, text);
    if (diagnostics_.failed()) return;
    check_nets();
    if (diagnostics_.failed()) return;
    check_protections();
    // With the same files as before, routes and routing can only have come from commands.
    if (reload_.files == reload_.earlier) return;
    if (!from_.routes.empty() && to_.routes.empty() && !says_none("route") && !says_none("net")) {
      refuse_omission("all routes would go", "'route: []', or routes=\"\" in module options");
    }
    if (turns_off_in_silence("routing")) {
      refuse_omission("routing would stop", "'routing: {enable: 0}', or forwarding=disabled");
    }
  }

 private:
  // A protection or a port of a running interface, to which the files give another value.
  struct Change {
    Nid nid;
    std::string name, old_value, new_value;
    bool stated;
  };

  void check_file(const std::string& name, std::string_view text) {
    const auto earlier = reload_.earlier.find(name);
    const bool known = earlier != reload_.earlier.end();
    const std::string_view old = known ? std::string_view{earlier->second} : "";
    if (first_statement(text).empty()) {
      // A file such as the stock lnet.conf never had more than comments.
      if (known && first_statement(old).empty()) return;
      return refuse_file(
          name, trim(text).empty() ? "the file is empty" : "the file has nothing but comments",
          known ? first_change() : first_lost_path(),
          "write 'net: []', 'route: []' or 'options lnet' in it");
    }
    if (old.starts_with(text) && !trim(old.substr(text.size())).empty()) {
      const bool in_mid_line = !text.ends_with('\n') && old[text.size()] != '\n';
      refuse_file(
          name,
          fmt::format("the file is cut short, to the first {} of the {} bytes that were loaded",
                      text.size(), old.size()),
          in_mid_line ? first_change() : first_grave_loss_at_end(),
          "end the file with a line of comment");
    } else if (ends_abruptly(text) && text != old) {
      refuse_file(name, "the file ends in the middle of a line, so it may be cut short",
                  first_loss_to_last_word(text), "end its last line");
    }
  }

  // These return what would happen, or nothing.

  std::string first_change() const {
    const auto changes = describe_changes(from_, to_, environment_);
    if (changes.empty()) return {};
    return fmt::format("the node would change ({}{})", changes[0],
                       changes.size() > 1 ? ", and more" : "");
  }

  std::string first_lost_path() const {
    for (const auto& old : from_.interfaces) {
      if (to_.find_interface(old.nid) == nullptr) return fmt::format("{} would go", old.nid);
    }
    return loses_every_route() ? "all routes would go" : "";
  }

  // Whole lines that are gone from the end are as likely deleted as lost, so they may take a
  // plain net of several, a peer or a route.
  std::string first_grave_loss_at_end() const {
    for (const auto& old : from_.interfaces) {
      if (to_.find_interface(old.nid) == nullptr &&
          (from_.settings.routing != 0 || is_protected(old) || loses_every_interface())) {
        return fmt::format("{} would go", old.nid);
      }
    }
    for (const auto& change : protection_changes()) {
      if (change.stated) return describe(change);
    }
    return {};
  }

  std::string first_loss_to_last_word(std::string_view text) const {
    if (loses_every_interface() || loses_every_route()) return first_lost_path();
    text = trim(text);
    const auto last_word = text.substr(text.find_last_of(" \t\n=,") + 1);
    for (const auto& change : protection_changes()) {
      if (change.stated && change.new_value.ends_with(last_word)) return describe(change);
    }
    return {};
  }

  void check_nets() {
    if (!loses_every_interface() || says_none("net")) return;
    const auto& requests = reload_.config.interfaces;
    if (to_.interfaces.empty()) {
      refuse_omission(fmt::format("the last net, {}, would go", from_.interfaces[0].nid.net()),
                      "'net: []'");
    } else if (std::all_of(requests.begin(), requests.end(), [](const InterfaceRequest& each) {
                 return each.device.empty() && !each.nid;
               })) {
      refuse_omission(fmt::format("{} would give way to the default, {}", from_.interfaces[0].nid,
                                  to_.interfaces[0].nid),
                      fmt::format("the name of the interface, {}", to_.interfaces[0].device));
    }
  }

  void check_protections() {
    for (const auto& change : protection_changes()) {
      if (change.stated) continue;
      refuse_omission(describe(change),
                      fmt::format("{} with the value '{}'", change.name, change.new_value));
    }
    if (turns_off_in_silence("drop_asym_route")) {
      refuse_omission("drop_asym_route would be turned off", "drop_asym_route with the value 0");
    }
  }

  // An interface is compared with itself or, if it goes, with the new ones of its driver, one of
  // which may be what is left of its entry.
  std::vector<Change> protection_changes() const {
    std::vector<Change> changes;
    for (const auto& old : from_.interfaces) {
      const bool stays = to_.find_interface(old.nid) != nullptr;
      for (const auto& now : to_.interfaces) {
        const bool succeeds = stays ? now.nid == old.nid
                                    : from_.find_interface(now.nid) == nullptr &&
                                          now.nid.net().type == old.nid.net().type;
        if (!succeeds) continue;
        for (const auto& [name, value] : old.tunables) {
          if ((!is_protection(name) && !is_port(name)) || now.tunables.at(name) == value) continue;
          changes.push_back({now.nid, name, value, now.tunables.at(name),
                             to_.stated.tunables_of(now.nid).contains(name)});
        }
      }
    }
    return changes;
  }

  static std::string describe(const Change& change) {
    return fmt::format("{} of {} would change from '{}' to '{}'", change.name, change.nid,
                       change.old_value, change.new_value);
  }

  bool is_protected(const InterfaceConfig& interface) const {
    const auto& stated = from_.stated.tunables_of(interface.nid);
    return std::any_of(stated.begin(), stated.end(),
                       [](const auto& entry) { return is_protection(entry.first); });
  }

  bool loses_every_interface() const {
    return !from_.interfaces.empty() &&
           std::none_of(from_.interfaces.begin(), from_.interfaces.end(),
                        [&](const auto& old) { return to_.find_interface(old.nid) != nullptr; });
  }

  bool loses_every_route() const {
    return !from_.routes.empty() &&
           std::none_of(from_.routes.begin(), from_.routes.end(),
                        [&](const auto& old) { return to_.routes.contains(old.first); });
  }

  bool says_none(const std::string& section) const {
    return reload_.config.emptied_sections.contains(section);
  }

  bool turns_off_in_silence(std::string_view setting) const {
    const auto member = find_setting(setting)->range()->member;
    return from_.settings.*member != 0 && to_.settings.*member == 0 &&
           !reload_.config.settings.contains(setting) && !to_.interfaces.empty();
  }

  void refuse_file(const std::string& name, std::string_view damage, std::string_view loss,
                   std::string_view cure) {
    if (loss.empty()) return;
    diagnostics_.error(name, fail(Errc::invalid_argument,
                                  "{}, and {}; if that is meant, {}, or give --force to ulnetctl",
                                  damage, loss, cure));
  }

  // It names the files that have changed, one of which has lost the text.
  void refuse_omission(std::string_view loss, std::string_view words) {
    std::vector<std::string_view> names;
    for (const auto& [name, text] : reload_.files) {
      const auto old = reload_.earlier.find(name);
      if (old == reload_.earlier.end() || old->second != text) names.push_back(name);
    }
    diagnostics_.error(
        fmt::format("{}", fmt::join(names, ", ")),
        fail(Errc::invalid_argument,
             "{}, which no file asks for; is one cut short? If that is meant, write {}, or give "
             "--force to ulnetctl",
             loss, words));
  }

  const Reload& reload_;
  const State& from_;
  const State& to_;
  const Environment& environment_;
  Diagnostics& diagnostics_;
};

}  // namespace

FileTexts texts_of(const std::vector<ConfigFile>& files) {
  FileTexts texts;
  for (const auto& file : files) {
    if (const auto text = text_of(file)) texts[file.name] += *text;
  }
  return texts;
}

void refuse_accidental_loss(const Reload& reload, const Environment& environment,
                            Diagnostics& diagnostics) {
  ReloadGuard{reload, environment, diagnostics}.check();
}

}  // namespace ulnet::config
