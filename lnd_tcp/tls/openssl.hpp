// Only the sources of this folder include it.
#pragma once

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <memory>
#include <string>

#include <ulnet/nid.hpp>

namespace ulnet::tcp {

template <auto Free>
struct FreeWith {
  template <class T>
  void operator()(T* object) const {
    Free(object);
  }
};
template <class T, auto Free>
using OpenSsl = std::unique_ptr<T, FreeWith<Free>>;

// One reading of an interface's files. Sessions keep it alive.
struct TlsContext {
  OpenSsl<BIO_METHOD, BIO_meth_free> session_io;
  OpenSsl<SSL_CTX, SSL_CTX_free> ssl;
  bool kernel = false;  // It may encrypt.
};

// How OpenSSL reaches a session's stream.
OpenSsl<BIO_METHOD, BIO_meth_free> make_session_io();

// The first cause in this thread's error queue, which it empties.
std::string take_openssl_error();

// The error goes on from "the certificate ".
Result<void> check_names(const X509& certificate, const Nid& nid);

// Of a peer's certificate that OpenSSL has refused with this X509_V_ code.
std::string explain_verdict(long verdict);

// A peer's text, made safe for a log.
std::string printable(std::string_view text);

}  // namespace ulnet::tcp
