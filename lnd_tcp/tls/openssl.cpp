#include "lnd_tcp/tls/openssl.hpp"

#include <algorithm>
#include <vector>

#include <ulnet/lnd/nid_ranges.hpp>
#include <ulnet/support/format.hpp>

namespace ulnet::tcp {
namespace {

constexpr std::string_view nid_uri_scheme = "lnet:";
constexpr std::size_t max_printed_bytes = 400;

// The range of NIDs that a subjectAltName stands for; empty if it is of no use to us.
std::string range_of(const GENERAL_NAME& name, Net net) {
  if (name.type == GEN_IPADD) {
    const auto size = static_cast<std::size_t>(ASN1_STRING_length(name.d.iPAddress));
    const auto nid = Nid::from_address(net, {ASN1_STRING_get0_data(name.d.iPAddress), size});
    return nid ? to_string(*nid) : "";
  }
  if (name.type != GEN_URI) return {};
  const ASN1_IA5STRING* text = name.d.uniformResourceIdentifier;
  const std::string_view uri{reinterpret_cast<const char*>(ASN1_STRING_get0_data(text)),
                             static_cast<std::size_t>(ASN1_STRING_length(text))};
  if (!uri.starts_with(nid_uri_scheme) || uri.find('\0') != uri.npos) return {};
  return std::string{uri.substr(nid_uri_scheme.size())};
}

}  // namespace

std::string take_openssl_error() {
  const unsigned long error = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(error)) return errno_text(ERR_GET_REASON(error));
  const char* reason = ERR_reason_error_string(error);
  return reason != nullptr ? reason : "OpenSSL gives no reason";
}

Result<void> check_names(const X509& certificate, const Nid& nid) {
  const OpenSsl<GENERAL_NAMES, GENERAL_NAMES_free> names{static_cast<GENERAL_NAMES*>(
      X509_get_ext_d2i(&certificate, NID_subject_alt_name, nullptr, nullptr))};
  std::vector<std::string> ranges;
  for (int i = 0; i < sk_GENERAL_NAME_num(names.get()); ++i) {
    std::string range = range_of(*sk_GENERAL_NAME_value(names.get(), i), nid.net());
    if (range.empty()) continue;
    const auto pattern = lnd::NidRanges::parse({}, range);
    if (pattern && pattern->contains(nid)) return {};
    ranges.push_back(std::move(range));
  }
  if (ranges.empty()) {
    return fail(Errc::permission_denied, "names no NID; it needs the subjectAltName URI:{}{}",
                nid_uri_scheme, nid);
  }
  return fail(Errc::permission_denied, "is for {}, not for {}",
              printable(fmt::to_string(fmt::join(ranges, " "))), nid);
}

std::string explain_verdict(long verdict) {
  const bool stranger = verdict == X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY ||
                        verdict == X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN ||
                        verdict == X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT ||
                        verdict == X509_V_ERR_CERT_SIGNATURE_FAILURE;
  return fmt::format("its certificate is refused: {}{}",
                     stranger ? "no CA in tls_ca has signed it: " : "",
                     X509_verify_cert_error_string(verdict));
}

std::string printable(std::string_view text) {
  std::string safe{text.substr(0, max_printed_bytes)};
  std::ranges::replace_if(
      safe, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return safe;
}

}  // namespace ulnet::tcp
