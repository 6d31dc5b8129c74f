//===- FindWeights.cpp - Looks a module's weights up in checkpoints -------===//

#include "runtime/io/Safetensors.h"

namespace weir::io {
namespace {

/// The dotted prefix that turns `shorter` into `longer`, such as `model.`, or
/// nothing.
std::string_view extraPrefix(std::string_view longer,
                             std::string_view shorter) {
  if (!longer.ends_with(shorter))
    return {};
  longer.remove_suffix(shorter.size());
  return longer.ends_with('.') ? longer : std::string_view();
}

/// Advice for a `missing` key that a checkpoint has with another prefix, or
/// nothing.
std::string adviseOnPrefix(std::span<const Checkpoint> checkpoints,
                           std::string_view missing) {
  for (const Checkpoint &checkpoint : checkpoints) {
    for (const auto &[key, tensor] : checkpoint.tensors) {
      std::string_view extra = extraPrefix(key, missing);
      std::string_view lacking = extraPrefix(missing, key);
      if (!extra.empty() || !lacking.empty())
        return concat("\n  found '", key, "', so the keys in ", checkpoint.path,
                      extra.empty() ? " may lack" : " may have",
                      " the prefix '", extra, lacking, "'");
    }
  }
  return {};
}

/// The one checkpoint that has `key`, or null. A tensor that is stored under
/// the key wins over one that is tied to it.
Result<const Checkpoint *>
findCheckpoint(std::span<const Checkpoint> checkpoints, std::string_view key) {
  const Checkpoint *owner = nullptr;
  for (auto has : {&Checkpoint::stores, &Checkpoint::contains}) {
    for (const Checkpoint &checkpoint : checkpoints) {
      if (!(checkpoint.*has)(key))
        continue;
      if (owner && owner->path != checkpoint.path)
        return makeError(ErrorCode::InvalidArgument, "is in both ", owner->path,
                         " and ", checkpoint.path);
      owner = &checkpoint;
    }
    if (owner)
      break;
  }
  return owner;
}

Result<HostTensor> findWeight(std::span<const Checkpoint> checkpoints,
                              const WantedWeight &wanted) {
  WEIR_ASSIGN(const Checkpoint *owner, findCheckpoint(checkpoints, wanted.key));
  if (!owner)
    return makeError(ErrorCode::NotFound, "is missing, expected ",
                     wanted.type.str());
  auto tie = owner->ties.find(wanted.key);
  bool isTied = tie != owner->ties.end();
  const std::string &key = isTied ? tie->second : wanted.key;
  auto found = owner->tensors.find(key);
  bool isUsable = found != owner->tensors.end();
  if (isUsable && found->second.type == wanted.type)
    return found->second;
  return makeError(ErrorCode::InvalidArgument,
                   isTied ? concat("is tied to '", key, "', which ") : "",
                   isUsable ? "is " + found->second.type.str()
                            : owner->unusable.at(key),
                   ", expected ", wanted.type.str());
}

std::string listPaths(std::span<const Checkpoint> checkpoints) {
  std::string list;
  for (const Checkpoint &checkpoint : checkpoints)
    list += concat(list.empty() ? "" : ", ", checkpoint.path);
  return list;
}

} // namespace

Result<std::vector<HostTensor>>
findWeights(std::span<const Checkpoint> checkpoints,
            std::span<const WantedWeight> wanted) {
  constexpr size_t kMaxListedProblems = 20;
  std::vector<HostTensor> tensors;
  std::string problems, advice;
  size_t problemCount = 0;
  for (const WantedWeight &weight : wanted) {
    Result<HostTensor> tensor = findWeight(checkpoints, weight);
    if (tensor.ok()) {
      tensors.push_back(*std::move(tensor));
    } else if (++problemCount <= kMaxListedProblems) {
      problems += concat("\n  '", weight.key, "' ", tensor.status().message());
      if (advice.empty() && tensor.status().code() == ErrorCode::NotFound)
        advice = adviseOnPrefix(checkpoints, weight.key);
    }
  }
  if (problemCount == 0)
    return tensors;
  if (problemCount > kMaxListedProblems)
    problems += concat("\n  and ", problemCount - kMaxListedProblems, " more");
  if (checkpoints.empty())
    return makeError(ErrorCode::InvalidArgument,
                     "found no weights file, expected one with ", wanted.size(),
                     " weights:", problems);
  return makeError(ErrorCode::InvalidArgument, "found ", tensors.size(),
                   " of the ", wanted.size(), " expected weights in ",
                   listPaths(checkpoints), ":", problems, advice);
}

} // namespace weir::io
