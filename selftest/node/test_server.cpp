#include "selftest/node/test_server.hpp"

#include <cerrno>

namespace ulnet::selftest {

void TestServer::stop() {
  stopped_ = true;
  inbox_.stop();
  waiting_for_sink_ = {};
  for (const Exchange& exchange : exchanges_) {
    if (exchange.posted) context_.worker.cancel(exchange.operation);
  }
}

void TestServer::on_request(const Event& event, std::span<const std::byte> bytes) {
  const auto message = lst::decode(bytes);
  const auto addressed_to = [&](lst::ServiceId service) {
    return message && event.match_bits == static_cast<std::uint64_t>(service) ? &message->body
                                                                              : nullptr;
  };
  const auto* ping = std::get_if<lst::PingRequest>(addressed_to(lst::ServiceId::ping));
  const auto* brw = std::get_if<lst::BrwRequest>(addressed_to(lst::ServiceId::brw));
  const bool understood = brw != nullptr || (ping != nullptr && ping->magic == lst::ping_magic);
  Exchange* const exchange = understood && context_.gate.admits(event) ? take_exchange() : nullptr;
  if (exchange == nullptr) {
    ++context_.counters.dropped;
    return;
  }

  exchange->client = ReturnAddress::of(event);
  exchange->features = message->features & lst::known_features;
  exchange->big_endian = message->big_endian;
  exchange->has_replied = false;
  const bool supported =
      message->version == lst::protocol_version && exchange->features == message->features;
  if (ping != nullptr) {
    return send_reply(
        *exchange, ping->reply_id,
        lst::PingReply{.status = supported ? 0U : EPROTO, .sequence = ping->sequence});
  }
  exchange->request = *brw;
  exchange->gateway = gateway_for(event);
  if (!supported) return send_status(*exchange, EPROTO);
  serve_brw(*exchange);
}

Nid TestServer::gateway_for(const Event& request) const {
  const auto detour = context_.detour.lock();
  if (!detour || request.source.nid.net() != detour->client.net()) return {};
  const bool is_client = request.source.nid == detour->client ||
                         request.initiator.nid == context_.node.primary_nid(detour->client);
  return is_client ? detour->gateway : Nid{};
}

void TestServer::serve_brw(Exchange& exchange) {
  const lst::BrwRequest& request = exchange.request;
  if (!lst::is_valid_transfer(request.direction, request.check, request.size_bytes,
                              exchange.features)) {
    return send_status(exchange, EINVAL);
  }
  if (request.direction == lst::Direction::read) {
    if (source_ == nullptr && (source_ = allocate(max_message_bytes)) != nullptr) {
      Checker::fill_lst({source_, max_message_bytes});
    }
    move_bulk(exchange, source_);
    if (exchange.client.is_routed && exchange.posted && !exchange.replying) {
      reply_beside_bulk(exchange);
    }
    return;
  }
  if (request.check == lst::Check::none) {
    if (unchecked_sink_ == nullptr) unchecked_sink_ = allocate(max_message_bytes);
    return move_bulk(exchange, unchecked_sink_);
  }
  exchange.checked_sink = take_checked_sink();
  if (exchange.checked_sink == nullptr && checked_sinks_ != 0) {
    return waiting_for_sink_.push_back(exchange);
  }
  move_bulk(exchange, exchange.checked_sink);
}

// To wait for the bulk's ACK would add a round trip that lst's read does not have.
void TestServer::reply_beside_bulk(Exchange& exchange) {
  Exchange* const other = take_exchange();
  if (other == nullptr) return;
  other->client = exchange.client;
  other->features = exchange.features;
  exchange.has_replied = true;
  send_reply(*other, exchange.request.reply_id, lst::BrwReply{});
}

void TestServer::move_bulk(Exchange& exchange, std::byte* data) {
  if (data == nullptr) return send_status(exchange, ENOMEM);
  const Fragment bulk{data, exchange.request.size_bytes};
  if (exchange.checked_sink != nullptr) Checker::spoil_lst({data, bulk.size});
  const auto describe = [&](auto request) {
    request.gateway = exchange.gateway;
    request.handler = this;
    request.user_data = reinterpret_cast<std::uintptr_t>(&exchange);
    return request;
  };
  exchange.replying = false;
  const ReturnAddress& client = exchange.client;
  const std::uint64_t id = exchange.request.bulk_id;
  track(exchange, exchange.request.direction == lst::Direction::read
                      ? context_.worker.put(describe(client.put(id, {&bulk, 1})))
                      : context_.worker.get(describe(GetRequest{.target = client.requester,
                                                                .portal = lst::reply_portal,
                                                                .match_bits = id,
                                                                .fragments = {&bulk, 1},
                                                                .exact_size = true,
                                                                .source = client.local})));
}

void TestServer::on_bulk_moved(Exchange& exchange) {
  const lst::BrwRequest& request = exchange.request;
  const bool is_read = request.direction == lst::Direction::read;
  (is_read ? context_.counters.bulk_put_bytes : context_.counters.bulk_get_bytes) +=
      request.size_bytes;
  if (exchange.has_replied) return recycle(exchange);
  const bool good = exchange.checked_sink == nullptr ||
                    checker_
                        .verify_lst({exchange.checked_sink, request.size_bytes},
                                    from_lst(request.check), exchange.big_endian)
                        .empty();
  return_checked_sink(exchange);
  send_status(exchange, good ? 0 : EBADMSG);
}

void TestServer::send_status(Exchange& exchange, std::uint32_t status) {
  send_reply(exchange, exchange.request.reply_id, lst::BrwReply{status});
}

void TestServer::send_reply(Exchange& exchange, std::uint64_t reply_id, const lst::Body& body) {
  lst::encode({body, exchange.features}, exchange.reply);
  const Fragment reply{exchange.reply.data(), exchange.reply.size()};
  exchange.replying = true;
  PutRequest request = exchange.client.put(reply_id, {&reply, 1});
  request.handler = this;
  request.user_data = reinterpret_cast<std::uintptr_t>(&exchange);
  track(exchange, context_.worker.put(request));
}

void TestServer::track(Exchange& exchange, const Result<OperationId>& operation) {
  exchange.failed = !operation;
  if (!operation) return recycle(exchange);
  exchange.operation = *operation;
  exchange.posted = true;
  ++posted_;
}

void TestServer::on_event(const Event& event) {
  Exchange& exchange = *reinterpret_cast<Exchange*>(event.user_data);
  if (event.type != EventType::unlink) {
    exchange.failed = event.status != Errc::ok || (event.type == EventType::reply &&
                                                   event.size_bytes != exchange.request.size_bytes);
  }
  if (!event.released) return;
  exchange.posted = false;
  --posted_;
  if (exchange.replying || exchange.failed || stopped_) return recycle(exchange);
  on_bulk_moved(exchange);
}

TestServer::Exchange* TestServer::take_exchange() {
  constexpr std::size_t slot_bytes = 192;
  constexpr std::size_t growth = 64;
  if (free_.empty() && exchanges_.size() < max_exchanges) {
    std::byte* const slots = allocate(growth * slot_bytes);
    for (std::size_t index = 0; slots != nullptr && index < growth; ++index) {
      exchanges_.push_back({.reply = {slots + index * slot_bytes, lst::message_bytes}});
      free_.push_back(exchanges_.back());
    }
  }
  return free_.pop_front();
}

void TestServer::recycle(Exchange& exchange) {
  if (exchange.failed) ++context_.counters.dropped;
  free_.push_front(exchange);
  return_checked_sink(exchange);
}

std::byte* TestServer::allocate(std::size_t size_bytes) {
  auto memory = context_.node.allocate(size_bytes);
  return memory ? memory_.emplace_back(*std::move(memory)).data() : nullptr;
}

std::byte* TestServer::take_checked_sink() {
  if (free_checked_sinks_.empty()) {
    std::byte* const sink =
        checked_sinks_ < max_checked_sinks ? allocate(max_message_bytes) : nullptr;
    if (sink != nullptr) ++checked_sinks_;
    return sink;
  }
  std::byte* const sink = free_checked_sinks_.back();
  free_checked_sinks_.pop_back();
  return sink;
}

void TestServer::return_checked_sink(Exchange& exchange) {
  std::byte* const sink = std::exchange(exchange.checked_sink, nullptr);
  if (sink == nullptr) return;
  Exchange* const waiter = waiting_for_sink_.pop_front();
  if (waiter == nullptr) return free_checked_sinks_.push_back(sink);
  waiter->checked_sink = sink;
  move_bulk(*waiter, sink);
}

}  // namespace ulnet::selftest
