#include "lustre_client/rpc/call.hpp"

namespace ulnet::lustre {

Result<Bulk> Bulk::allocate(Node& node) {
  auto memory = node.allocate(max_bulk_bytes);
  if (!memory) return memory.error();
  const Fragment all = memory->fragment(0, max_bulk_bytes);
  return Bulk{{std::make_shared<RegisteredMemory>(std::move(*memory))}, {all}};
}

Answer::Answer(std::shared_ptr<Call> call)
    : call_(std::move(call)), result_(call_->result.get_future()) {}

Answer::Answer(Error error) : Answer(std::make_shared<Call>()) {
  call_->result.set_value(std::move(error));
}

Answer::~Answer() {
  if (call_) call_->is_abandoned = true;
}

bool Answer::is_ready() const {
  return !result_.valid() || result_.wait_for(Duration{}) == std::future_status::ready;
}

Result<Reply> Answer::wait(const GivesUp& gives_up) {
  while (result_.wait_for(give_up_interval) != std::future_status::ready) {
    if (gives_up && gives_up()) return Error{interrupted, "interrupted"};
  }
  return result_.get();
}

}  // namespace ulnet::lustre
