#include "runtime/hal/Submission.h"

#include "runtime/hal/Clique.h"

namespace weir::hal {
namespace {

const Collective *getCollective(const Step &step) {
  const auto *collective = std::get_if<Ref<const Collective>>(&step);
  return collective ? collective->get() : nullptr;
}

Status checkStep(const Step &step, const Submission &submission,
                 Device &device) {
  const Bindings &bindings = *submission.bindings;
  if (const auto *copy = std::get_if<Transfer>(&step)) {
    WEIR_TRY(checkBound(bindings, copy->source));
    WEIR_TRY(checkBound(bindings, copy->destination));
    return checkCopy(copy->source, copy->destination);
  }
  if (const Collective *collective = getCollective(step)) {
    if (!submission.quorum || !device.nativeQueue(QueueKind::Compute))
      return makeError(ErrorCode::InvalidArgument,
                       "a collective needs a quorum, and a native queue");
    WEIR_TRY(checkBound(bindings, collective->source));
    return checkBound(bindings, collective->destination);
  }
  const auto *commands = std::get_if<Ref<const CommandBuffer>>(&step);
  if (!commands || !*commands || &(*commands)->device() != &device)
    return makeError(ErrorCode::InvalidArgument,
                     "the commands were not recorded on this queue's device, '",
                     device.info().name, "'");
  return (*commands)->check(bindings);
}

} // namespace

Status Submission::check(Device &device) const {
  if (!allSteps().empty() && !bindings)
    return makeError(ErrorCode::InvalidArgument,
                     "a submission has steps but no bindings");
  for (const Step &step : allSteps())
    if (Status status = checkStep(step, *this, device); !status.ok())
      return status.withContext(concat("step ", &step - steps->data()));
  return {};
}

Status Submission::locate(const Status &status,
                          const Device &device) const noexcept try {
  if (status.ok())
    return status;
  return status.withContext(concat("device '", device.info().name,
                                   label.empty() ? "'" : "', ", label));
} catch (...) {
  return status;
}

Status Submission::runSteps(
    const Device &device, Status status,
    const std::function<Status(uint32_t)> &run) const noexcept {
  for (uint32_t index = 0; index < allSteps().size(); ++index) {
    const Collective *collective = getCollective((*steps)[index]);
    if (!status.ok() && !collective)
      continue;
    Status outcome;
    try {
      outcome = run(index);
    } catch (...) {
      outcome = currentException();
    }
    if (status.ok())
      status = locate(outcome, device);
    if (collective && !outcome.ok())
      collective->clique->abort(status);
  }
  return status;
}

void Submission::abortCollectives(const Status &cause) const noexcept {
  for (const Step &step : allSteps())
    if (const Collective *collective = getCollective(step))
      collective->clique->abort(cause);
}

Status Submission::checkCollectives() const {
  for (const Step &step : allSteps())
    if (const Collective *collective = getCollective(step))
      WEIR_TRY(collective->clique->status());
  return {};
}

} // namespace weir::hal
