#include "utils/lnetd/metrics_server.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <list>
#include <thread>

#include <ulnet/support/format.hpp>
#include <ulnet/support/no_memory.hpp>
#include <ulnet/support/text.hpp>

namespace ulnet::lnetd {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using Tcp = asio::ip::tcp;
using boost::system::error_code;

constexpr std::size_t max_scrapes = 32;  // One more closes the oldest.
constexpr std::chrono::seconds scrape_patience{10};

struct Scrape {
  explicit Scrape(Tcp::socket accepted)
      : socket(std::move(accepted)), deadline(socket.get_executor(), scrape_patience) {}

  void close() {
    error_code ignored;
    socket.close(ignored);
  }

  Tcp::socket socket;
  asio::steady_timer deadline;
  boost::beast::flat_buffer buffer{8192};
  http::request<http::empty_body> request;
  http::response<http::string_body> response;
};

class HttpMetrics final : public MetricsServer {
 public:
  HttpMetrics(const Tcp::endpoint& endpoint, std::function<std::string()> metrics)
      : metrics_(std::move(metrics)), acceptor_(context_, endpoint) {
    accept();
    // A scrape that finds no memory is dropped, and the node goes on.
    thread_ = std::thread{[this] {
      while (!if_memory_allows([&] { context_.run(); })) continue;
    }};
  }

  ~HttpMetrics() override {
    context_.stop();
    thread_.join();
  }

 private:
  void accept() {
    acceptor_.async_accept([this](error_code error, Tcp::socket socket) {
      if (!error) {
        with_reserve([&] { accept(); });
        return serve(std::make_shared<Scrape>(std::move(socket)));
      }
      pause_.expires_after(std::chrono::milliseconds{100});  // Out of descriptors, most likely.
      with_reserve(
          [&] { pause_.async_wait([this](error_code) { with_reserve([&] { accept(); }); }); });
    });
  }

  void serve(const std::shared_ptr<Scrape>& scrape) {
    scrapes_.remove_if([](const auto& each) { return each.expired(); });
    if (scrapes_.size() == max_scrapes) {
      scrapes_.front().lock()->close();
      scrapes_.pop_front();
    }
    scrape->deadline.async_wait([weak = scrapes_.emplace_back(scrape)](error_code) {
      if (const auto late = weak.lock()) late->close();
    });
    http::async_read(scrape->socket, scrape->buffer, scrape->request,
                     [this, scrape](error_code error, std::size_t) {
                       if (!error) answer(scrape);
                     });
  }

  void answer(const std::shared_ptr<Scrape>& scrape) {
    const auto target = scrape->request.target();
    const bool wanted = scrape->request.method() == http::verb::get &&
                        target.substr(0, target.find('?')) == "/metrics";
    auto& response = scrape->response;
    response.result(wanted ? http::status::ok : http::status::not_found);
    response.set(http::field::content_type, "text/plain; version=0.0.4");
    response.keep_alive(false);
    response.body() = wanted ? metrics_() : "Only GET /metrics is served.\n";
    response.prepare_payload();
    http::async_write(scrape->socket, response, [scrape](error_code, std::size_t) {});
  }

  std::function<std::string()> metrics_;
  asio::io_context context_;
  Tcp::acceptor acceptor_;
  asio::steady_timer pause_{context_};
  std::list<std::weak_ptr<Scrape>> scrapes_;
  std::thread thread_;
};

Result<Tcp::endpoint> parse_address(const std::string& address) {
  const auto colon = address.rfind(':');
  const auto port = parse_number<std::uint16_t>(address.substr(colon + 1));
  std::string host = address.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  error_code error;
  const auto ip = asio::ip::make_address(host, error);
  if (!error && port) return Tcp::endpoint{ip, *port};
  return fail(Errc::invalid_argument,
              "invalid value '{}' for --metrics: expected ADDRESS:PORT, such as 127.0.0.1:9988",
              address);
}

}  // namespace

Result<void> MetricsServer::check_address(const std::string& address) {
  if (const auto endpoint = parse_address(address); !endpoint) return endpoint.error();
  return {};
}

Result<std::unique_ptr<MetricsServer>> MetricsServer::start(const std::string& address,
                                                            std::function<std::string()> metrics) {
  const auto endpoint = parse_address(address);
  if (!endpoint) return endpoint.error();
  try {
    return std::make_unique<HttpMetrics>(*endpoint, std::move(metrics));
  } catch (const boost::system::system_error& failure) {
    return fail_errno(failure.code().value(), "cannot serve metrics on {}", address);
  }
}

}  // namespace ulnet::lnetd
