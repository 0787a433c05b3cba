#include "selftest/lst/invocation.hpp"

#include <ulnet/support/format.hpp>

#include "lnet/config/pattern.hpp"

namespace ulnet::selftest {

Result<BatchPlan*> Invocation::named_batch() const {
  return session.batch(arguments.words().empty() ? std::string{default_batch_name}
                                                 : arguments.words()[0]);
}

Result<NodeList> parse_lst_nodes(std::span<const std::string> words) {
  const auto nids =
      config::expand_nids(fmt::to_string(fmt::join(words, " ")), LstSession::max_nodes);
  if (!nids) return Error{Errc::invalid_argument, nids.error().message()};
  if (nids->empty()) return fail(Errc::invalid_argument, "no NID is given");
  NodeList nodes;
  for (const Nid& nid : *nids) nodes.push_back({nid});
  return nodes;
}

}  // namespace ulnet::selftest
