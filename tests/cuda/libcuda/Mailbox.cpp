#include "tests/cuda/libcuda/Mailbox.h"

#include "tests/cuda/ptx/Ptx.h"

#include <cstring>
#include <mutex>

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

namespace weir::emulator {
namespace {

using Clock = std::chrono::steady_clock;

/// How long a socket is waited for before the mailbox is looked at again.
constexpr int kPollMs = 5;

/// The mailboxes of this process, by name.
struct Registry {
  std::mutex mutex;
  std::map<std::string, Mailbox *> boxes;
};

Registry &registry() {
  static auto *shared = new Registry;
  return *shared;
}

/// Calls `bind` or `connect`.
template <typename Function>
bool attach(Function function, int socket, const std::string &name) {
  sockaddr_un address{AF_UNIX};
  name.copy(&address.sun_path[1], sizeof(address.sun_path) - 1);
  return function(socket, reinterpret_cast<sockaddr *>(&address),
                  sizeof(address)) == 0;
}

bool isReady(int socket, short event) {
  pollfd wanted{socket, event};
  return ::poll(&wanted, 1, kPollMs) > 0;
}

} // namespace

Mailbox::Mailbox(std::string ownName)
    : name(std::move(ownName)),
      listener(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  if (!attach(::bind, listener, name) || ::listen(listener, SOMAXCONN) != 0)
    violation("cannot listen as NCCL rank ", name, ": ", std::strerror(errno));
  receiver = std::thread([this] {
    while (!closed)
      if (int connection = ::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
          connection >= 0) {
        receive(connection);
        ::close(connection);
      }
  });
  std::scoped_lock lock(registry().mutex);
  registry().boxes[name] = this;
}

Mailbox::~Mailbox() {
  close();
  ::shutdown(listener, SHUT_RDWR);
  receiver.join();
  ::close(listener);
  std::scoped_lock lock(registry().mutex);
  registry().boxes.erase(name);
}

void Mailbox::close() {
  std::scoped_lock lock(registry().mutex);
  closed = true;
  changed.notify_all();
}

/// A connection carries one message: its size, its key, a newline and its text.
void Mailbox::receive(int connection) {
  std::string bytes;
  std::array<char, 1 << 16> piece;
  while (!closed) {
    if (!isReady(connection, POLLIN))
      continue;
    ssize_t size = ::read(connection, piece.data(), piece.size());
    if (size <= 0)
      break;
    bytes.append(piece.data(), size);
  }
  size_t space = bytes.find(' '), end = bytes.find('\n');
  if (end == bytes.npos || std::stoull(bytes) != bytes.size() - end - 1)
    return; // The sender has died.
  std::scoped_lock lock(registry().mutex);
  messages[bytes.substr(space + 1, end - space - 1)] = bytes.substr(end + 1);
  changed.notify_all();
}

bool Mailbox::sendElsewhere(const std::string &to, const std::string &bytes,
                            Deadline deadline) const {
  int socket = ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  size_t done = 0;
  bool isOpen = attach(::connect, socket, to);
  while (isOpen && done < bytes.size() && !closed && Clock::now() < deadline) {
    if (!isReady(socket, POLLOUT))
      continue;
    ssize_t sent =
        ::send(socket, &bytes[done], bytes.size() - done, MSG_NOSIGNAL);
    isOpen = sent >= 0;
    done += isOpen ? sent : 0;
  }
  ::close(socket);
  return done == bytes.size();
}

bool Mailbox::send(const std::string &to, const std::string &key,
                   std::string text, Deadline deadline) {
  while (!closed && Clock::now() < deadline) {
    std::unique_lock lock(registry().mutex);
    if (auto box = registry().boxes.find(to); box != registry().boxes.end()) {
      box->second->messages[key] = std::move(text);
      box->second->changed.notify_all();
      return true;
    }
    lock.unlock();
    std::string bytes = std::to_string(text.size());
    bytes.append(" ").append(key).append("\n").append(text);
    if (sendElsewhere(to, bytes, deadline))
      return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(kPollMs));
  }
  return false;
}

std::optional<std::string> Mailbox::take(const std::string &key,
                                         Deadline deadline) {
  std::unique_lock lock(registry().mutex);
  changed.wait_until(lock, deadline,
                     [&] { return closed || messages.contains(key); });
  auto found = messages.extract(key);
  return found ? std::optional(std::move(found.mapped())) : std::nullopt;
}

} // namespace weir::emulator
