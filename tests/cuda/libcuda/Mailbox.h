//===- Mailbox.h - Messages between the ranks of the double's NCCL --------===//
// A message to another process goes through a socket in Linux's abstract
// namespace, so nothing is left behind, however a process ends.

#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <map>
#include <optional>
#include <string>
#include <thread>

namespace weir::emulator {

/// Threading: any thread may call any method.
class Mailbox {
public:
  using Deadline = std::chrono::steady_clock::time_point;

  explicit Mailbox(std::string name);
  ~Mailbox();

  /// `send` and `take` wait, as for a peer that is dead, and give up only at
  /// the deadline or once this mailbox is closed.
  bool send(const std::string &to, const std::string &key, std::string text,
            Deadline deadline);
  std::optional<std::string> take(const std::string &key, Deadline deadline);
  void close();
  bool isClosed() const { return closed; }

private:
  bool sendElsewhere(const std::string &to, const std::string &bytes,
                     Deadline deadline) const;
  void receive(int connection);

  const std::string name;
  std::atomic<bool> closed = false;
  /// Guarded by one mutex for all mailboxes.
  std::map<std::string, std::string> messages;
  std::condition_variable changed;
  int listener;
  std::thread receiver;
};

} // namespace weir::emulator
