// The LNet commands of lctl, in its words and with its output.
#include <algorithm>

#include <ulnet/support/format.hpp>

#include "lnet/admin/handlers.hpp"
#include "lnet/admin/service.hpp"
#include "lnet/config/pattern.hpp"

namespace ulnet::admin {

Result<void> network(Call& call) {
  const std::string& word = call.request.arguments[0];
  const bool up = word == "up" || word == "configure";
  if (!up && word != "down" && word != "unconfigure") {
    const auto net = Net::parse(word);
    if (net) return {};  // ulnetctl remembers the net for the commands that follow.
    return fail(Errc::invalid_argument, "invalid value '{}': expected up, down or a net", word);
  }
  Request request{up ? "lnet configure" : "lnet unconfigure"};
  if (up) request.options = {{"all", ""}};
  if (up && call.has("large")) request.options["large"];
  if (call.run(request)) call.reply.text = up ? "LNET configured\n" : "LNET ready to unload\n";
  return {};
}

Result<void> add_route(Call& call) {
  const auto& words = call.request.arguments;
  Request request{"route add", {{"net", call.text("net")}, {"gateway", words[0]}}};
  if (words.size() > 1) request.options["hop"] = words[1];
  if (words.size() > 2) request.options["priority"] = words[2];
  call.run(request);
  return {};
}

Result<void> del_route(Call& call) {
  const std::string& gateway = call.request.arguments[0];
  std::set<Net> nets;
  if (!call.has("net")) {
    const auto gateways = config::expand_nids(gateway);
    if (!gateways) return gateways.error();
    for (const auto& route : call.control.routes()) {
      if (std::count(gateways->begin(), gateways->end(), route.gateway) != 0)
        nets.insert(route.net);
    }
    if (nets.empty()) return fail(Errc::not_found, "there is no route through {}", gateway);
  }
  call.run({"route del",
            {{"net", call.has("net") ? call.text("net") : fmt::format("{}", fmt::join(nets, ","))},
             {"gateway", gateway}}});
  return {};
}

Result<void> show_route(Call& call) {
  for (const auto& route : call.control.routes()) {
    call.reply.text +=
        fmt::format("net {:>18} hops {} gw {:>32} {} pri {}\n", to_string(route.net), route.hops,
                    to_string(route.gateway), route.up ? "up" : "down", route.priority);
  }
  call.run({"route show", {{"verbose", "1"}}});
  return {};
}

Result<void> mark(Call& call) {
  std::string text = fmt::format("mark: {}", fmt::join(call.request.arguments, " "));
  // One mark is one line of the log.
  std::replace_if(
      text.begin(), text.end(), [](unsigned char letter) { return letter < ' '; }, ' ');
  call.control.log(LogLevel::info, text);
  return {};
}

}  // namespace ulnet::admin
