#include "selftest/node/session_server.hpp"

#include <algorithm>
#include <cerrno>

namespace ulnet::selftest {
namespace {

constexpr double lst_rpc_timeout_seconds = 64;

std::uint32_t running_tests(const std::vector<std::unique_ptr<Load>>& batch) {
  return std::count_if(batch.begin(), batch.end(),
                       [](const auto& load) { return load && load->active_units() != 0; });
}

std::uint64_t transfer_bytes(const lst::TestRequest& request, std::uint32_t features) {
  const bool in_bytes = (features & lst::feature_bulk_bytes) != 0;
  return std::uint64_t{request.length} * (in_bytes ? 1 : lst::page_bytes);
}

lst::LnetCounters lnet_counters_of(const Node& node) {
  Counters counters = node.statistics().counters;
  const auto low = [&](const char* name) { return static_cast<std::uint32_t>(counters[name]); };
  return {low("msgs_alloc"),        low("msgs_max"),         low("errors"),
          low("send_count"),        low("recv_count"),       low("route_count"),
          low("drop_count"),        counters["send_length"], counters["recv_length"],
          counters["route_length"], counters["drop_length"]};
}

}  // namespace

SessionServer::SessionServer(Context& context, std::chrono::seconds timeout)
    : context_(context),
      timeout_(timeout),
      inbox_(context, lst::framework_portal, lst::message_bytes, *this),
      outbox_(context),
      retired_(context.worker) {}

void SessionServer::stop() {
  inbox_.stop();
  outbox_.stop();
  end_session();
}

void SessionServer::end_session() {
  if (!session_) return;
  for (auto& [id, batch] : session_->batches) {
    for (auto& load : batch) retired_.add(std::move(load));
  }
  session_.reset();
  expiry_.disarm();
}

// Behind a closed gate, only a console that works through this node has a session with it.
bool SessionServer::may_command(const Event& request) const {
  return context_.gate.is_open() ||
         std::ranges::count(context_.node.nids(), request.source.nid) != 0 ||
         request.source.nid == Nid::loopback();
}

// A console takes the node's state from the session in every reply, errors included.
template <class Reply>
void SessionServer::answer(const Envelope& envelope, Reply reply) {
  if (session_) reply.session = session_->id;
  const bool agreed = session_ && reply.status != EPROTO;
  std::array<std::byte, lst::message_bytes> bytes{};
  lst::encode({reply, agreed ? session_->features : lst::known_features}, bytes);
  outbox_.reply(envelope.console, envelope.reply_id, bytes);
}

void SessionServer::on_request(const Event& event, std::span<const std::byte> bytes) {
  const auto message = lst::decode(bytes);
  const auto dispatch = [&]<class Request>(const Request& request) {
    if constexpr (requires { serve(Envelope{}, request); }) {
      if (event.match_bits != static_cast<std::uint64_t>(Request::service_id)) return false;
      const Envelope envelope{ReturnAddress::of(event), request.reply_id, message->features,
                              message->big_endian};
      const bool needs_no_session = Request::service_id <= lst::ServiceId::make_session;
      const bool features_fit = needs_no_session
                                    ? (message->features & ~lst::known_features) == 0
                                    : !session_ || session_->features == message->features;
      if (Request::service_id != lst::ServiceId::debug && !may_command(event)) {
        answer(envelope, typename Request::Reply{.status = EPERM});
      } else if (message->version == lst::protocol_version && features_fit) {
        serve(envelope, request);
      } else {
        answer(envelope, typename Request::Reply{.status = EPROTO});
      }
      // A look from a console that is in no session must not keep a dead console's load alive.
      const bool from_owner = in_session(request.session);
      if (from_owner && timeout_.count() != 0) {
        context_.worker.arm(expiry_, context_.worker.now() + timeout_);
      }
      return true;
    }
    return false;
  };
  if (!message || !std::visit(dispatch, message->body)) ++context_.counters.dropped;
}

void SessionServer::serve(const Envelope& envelope, const lst::MakeSessionRequest& request) {
  lst::MakeSessionReply reply{.timeout_s = static_cast<std::uint32_t>(timeout_.count())};
  if (request.session.is_none()) {
    reply.status = EINVAL;
  } else if (in_session(request.session)) {
    ++session_->references;
  } else if (session_ && request.force == 0) {
    reply.status = EBUSY;
    reply.name = session_->name;
  } else {
    end_session();
    // Otherwise show_error would blame the session for the faults of earlier tests.
    context_.counters.errors = context_.counters.dropped = context_.counters.expired = 0;
    session_ = Session{request.session, lst::Name::from(request.name.text()), envelope.features,
                       context_.worker.now()};
  }
  answer(envelope, reply);
}

void SessionServer::serve(const Envelope& envelope, const lst::RemoveSessionRequest& request) {
  lst::RemoveSessionReply reply;
  if (request.session.is_none()) {
    reply.status = EINVAL;
  } else if (!in_session(request.session)) {
    reply.status = session_ ? EBUSY : ESRCH;
  } else if (--session_->references == 0) {
    end_session();
  }
  answer(envelope, reply);
}

void SessionServer::serve(const Envelope& envelope, const lst::DebugRequest& /*request*/) {
  lst::DebugReply reply{.status = session_ ? 0U : ESRCH, .mark = lst::ulnet_mark};
  if (session_) {
    reply.timeout_s = timeout_.count();
    reply.name = session_->name;
  }
  answer(envelope, reply);
}

void SessionServer::serve(const Envelope& envelope, const lst::TestRequest& request) {
  const std::uint32_t refusal = refusal_of(request);
  if (refusal != 0 || request.is_client == 0) {
    return answer(envelope, lst::TestReply{refusal != 0 ? refusal : add_test(request, {})});
  }
  outbox_.fetch(envelope.console, request.bulk_id,
                request.destination_count * lst::destination_bytes,
                [this, envelope, request](std::span<const std::byte> list) {
                  const auto servers = lst::decode_destinations(list, envelope.big_endian);
                  const std::uint32_t late = refusal_of(request);  // The session may have changed.
                  answer(envelope, lst::TestReply{late != 0 ? late : add_test(request, servers)});
                });
}

std::uint32_t SessionServer::refusal_of(const lst::TestRequest& request) const {
  const bool is_brw = request.service == lst::ServiceId::brw;
  const bool is_client = request.is_client != 0;
  if (request.loops == 0 || request.concurrency == 0 ||
      request.concurrency > lst::max_concurrency || request.session.is_none() ||
      (!is_brw && request.service != lst::ServiceId::ping) ||
      (is_client && request.destination_count == 0) ||
      request.destination_count > lst::max_destinations) {
    return EINVAL;
  }
  if (!in_session(request.session)) return ENOENT;
  const auto batch = session_->batches.find(request.batch_id);
  if (batch != session_->batches.end() && running_tests(batch->second) != 0) return EBUSY;
  if (session_->tests == max_tests) return ENOMEM;
  if (!is_brw || !is_client) return 0;
  // The servers may be kernels, whoever the console is.
  const std::uint64_t size = transfer_bytes(request, session_->features);
  const bool valid =
      lst::is_valid_transfer(request.direction, request.check, size, session_->features) &&
      lst::check_safe_for_kernel(size, 0) && request.offset % 8 == 0;
  return valid ? 0 : EINVAL;
}

std::uint32_t SessionServer::add_test(const lst::TestRequest& request,
                                      std::span<const ProcessId> servers) {
  std::unique_ptr<Load> load;
  if (request.is_client != 0) {
    Workload workload{.test = Test::ping,
                      .concurrency = request.concurrency,
                      .seconds = 0,
                      .timeout_seconds = lst_rpc_timeout_seconds};
    if (request.service == lst::ServiceId::brw) {
      workload.test = request.direction == lst::Direction::read ? Test::brw_read : Test::brw_write;
      workload.size = transfer_bytes(request, session_->features);
      workload.offset = request.offset % lst::page_bytes;
      workload.check = from_lst(request.check);
    }
    LstTerms terms{.features = session_->features, .stop_on_bad_data = request.stop_on_error != 0};
    if (request.loops > 0) terms.loops = request.loops;
    auto made = Load::make(context_, workload, servers, terms);
    if (!made) return static_cast<std::uint32_t>(made.code());
    load = *std::move(made);
  }
  session_->batches[request.batch_id].push_back(std::move(load));
  ++session_->tests;
  return 0;
}

void SessionServer::serve(const Envelope& envelope, const lst::BatchRequest& request) {
  if (!in_session(request.session)) return answer(envelope, lst::BatchReply{ESRCH});
  const auto found = session_->batches.find(request.batch_id);
  if (found == session_->batches.end()) return answer(envelope, lst::BatchReply{ENOENT});
  const Batch& batch = found->second;

  lst::BatchReply reply{.active = running_tests(batch)};
  if (request.operation == lst::BatchOperation::run) {
    for (const auto& load : batch) {
      if (load && reply.active == 0) load->start();
    }
  } else if (request.operation == lst::BatchOperation::stop) {
    for (const auto& load : batch) {
      if (load) load->end_run(request.argument != 0);
    }
  } else if (request.operation != lst::BatchOperation::query) {
    ++context_.counters.dropped;
    return;
  } else if (request.test_index > batch.size()) {
    reply.status = ENOENT;
  } else if (request.test_index != 0) {
    const auto& load = batch[request.test_index - 1];
    reply.active = load ? load->active_units() : 0;
  }
  answer(envelope, reply);
}

void SessionServer::serve(const Envelope& envelope, const lst::StatRequest& request) {
  if (request.session.is_none()) return answer(envelope, lst::StatReply{EINVAL});
  if (!in_session(request.session)) return answer(envelope, lst::StatReply{ESRCH});
  lst::StatReply reply{.rpc = context_.counters, .lnet = lnet_counters_of(context_.node)};
  reply.running_ms = (context_.worker.now() - session_->started) / std::chrono::milliseconds{1};
  reply.zombie_sessions = retired_.idle() ? 0 : 1;
  for (const auto& [id, batch] : session_->batches) {
    reply.active_batches += running_tests(batch) != 0 ? 1 : 0;
    for (const auto& load : batch) {
      if (!load) continue;
      (load->workload().is_brw() ? reply.brw_errors : reply.ping_errors) += load->status().errors;
    }
  }
  answer(envelope, reply);
}

}  // namespace ulnet::selftest
