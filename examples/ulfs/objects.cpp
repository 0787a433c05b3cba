#include "objects.hpp"

namespace ulfs {

using ulnet::Detached;
using ulnet::rpc::Request;

Detached Objects::serve(Request request) {
  const auto op = static_cast<ObjectOp>(request.opcode());
  const auto arguments = decode<Arguments>(request.text());
  if (!arguments || op > ObjectOp::remove) co_return request.reply({}, EINVAL);
  if (arguments->offset > max_file_bytes || arguments->size > max_file_bytes ||
      request.bulk_source_bytes() > stripe_bytes || request.bulk_sink_bytes() > stripe_bytes) {
    co_return request.reply({}, EFBIG);
  }

  // The name is made here, from a number, so a client has no say in where it leads.
  const std::string name = std::to_string(arguments->file.value);
  if (op == ObjectOp::remove) {
    const int result = co_await ring_.run(io_uring_prep_unlinkat, directory_.fd(), name.c_str(), 0);
    co_return request.reply({}, result == -ENOENT ? 0 : -result);
  }

  open_how how = confined(op == ObjectOp::write ? O_WRONLY | O_CREAT : O_RDWR);
  File object{co_await ring_.run(io_uring_prep_openat2, directory_.fd(), name.c_str(), &how)};
  // An object that was never written is all a hole.
  if (object.error() == ENOENT && op != ObjectOp::write) co_return request.reply();
  if (object.error() != 0) co_return request.reply({}, object.error());

  if (op == ObjectOp::read) {
    read(std::move(request), std::move(object), arguments->offset);
  } else if (op == ObjectOp::write) {
    write(std::move(request), std::move(object), arguments->offset);
  } else if (op == ObjectOp::sync) {
    int result = co_await ring_.run(io_uring_prep_fsync, object.fd(), 0U);
    if (result == 0) result = co_await ring_.run(io_uring_prep_fsync, directory_.fd(), 0U);
    request.reply({}, -result);
  } else {  // io_uring can truncate only from Linux 6.9.
    const int result = ::ftruncate(object.fd(), static_cast<off_t>(arguments->size));
    request.reply({}, result == 0 ? 0 : errno);
  }
}

// The buffer is registered memory, so the network takes it as the disk left it.
Detached Objects::read(Request request, File object, std::uint64_t offset) {
  const std::uint64_t wanted = request.bulk_sink_bytes();
  const auto buffer = node_.allocate(wanted);
  if (!buffer) co_return request.fail(buffer.code());

  std::uint64_t size = 0;
  while (size < wanted) {
    const int result = co_await ring_.run(io_uring_prep_read, object.fd(), buffer->data() + size,
                                          wanted - size, offset + size);
    if (result < 0) co_return request.reply({}, -result);
    if (result == 0) break;
    size += result;
  }
  const auto moved = co_await request.write_bulk(buffer->fragment(0, size));
  if (!moved) co_return request.fail(moved.code());
  request.reply(ulnet::rpc::bytes_of(size));
}

// The server fetches the data when it has room for it, which is what keeps clients in check.
Detached Objects::write(Request request, File object, std::uint64_t offset) {
  const std::uint64_t size = request.bulk_source_bytes();
  const auto buffer = node_.allocate(size);
  if (!buffer) co_return request.fail(buffer.code());
  const auto moved = co_await request.read_bulk(buffer->fragment(0, size));
  if (!moved) co_return request.fail(moved.code());

  for (std::uint64_t done = 0; done < size;) {
    const int result = co_await ring_.run(io_uring_prep_write, object.fd(), buffer->data() + done,
                                          size - done, offset + done);
    if (result <= 0) co_return request.reply({}, result == 0 ? EIO : -result);
    done += result;
  }
  request.reply();
}

}  // namespace ulfs
