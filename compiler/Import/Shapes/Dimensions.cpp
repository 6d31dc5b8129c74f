//===- Dimensions.cpp - The ranges that `--dim` gives ---------------------===//

#include "compiler/Import/Shapes/Dimensions.h"

#include "runtime/base/Spelling.h"
#include "llvm/ADT/StringExtras.h"

namespace weir::importer {

LogicalResult Dimensions::parse(MLIRContext *context,
                                ArrayRef<std::string> texts) {
  for (StringRef text : texts) {
    auto fail = [&] {
      return emitError(UnknownLoc::get(context)) << "--dim " << text << ": ";
    };
    auto [name, values] = text.rsplit('=');
    bool isRange = values.contains("..");
    SmallVector<StringRef> words;
    values.split(words, isRange ? ".." : ",");
    Flag flag{name.trim().str()};
    for (StringRef word : words)
      if (word.trim().getAsInteger(10, flag.choices.emplace_back()) ||
          flag.name.empty() || (isRange && words.size() != 2))
        return fail() << "expected NAME=LO..HI, NAME=N or NAME=A,B,C";
    if (!isRange)
      llvm::sort(flag.choices);
    flag.bounds = {flag.choices.front(), flag.choices.back()};
    if (flag.bounds.min > flag.bounds.max)
      return fail() << "the range is empty; put the smaller size first";
    if (flag.bounds.min < 0 || flag.bounds.max >= Bounds::kLimit)
      return fail() << "expected sizes from 0 to " << Bounds::kLimit - 1;
    if (llvm::is_contained(llvm::map_range(flags, std::mem_fn(&Flag::name)),
                           flag.name))
      return fail() << "'" << flag.name << "' is given twice";
    flag.choices.erase(isRange ? flag.choices.begin()
                               : llvm::unique(flag.choices),
                       flag.choices.end());
    flags.push_back(std::move(flag));
  }
  return success();
}

FailureOr<NamedDimension> Dimensions::get(ArrayRef<std::string> names,
                                          Bounds bounds, Location location) {
  const std::string &name = names.front();
  if (!llvm::is_contained(slots, name))
    slots.push_back(name);
  Flag given{name, bounds};
  for (Flag &flag : flags)
    if (llvm::is_contained(names, flag.name)) {
      flag.isUsed = true;
      given = flag;
    }
  if (given.bounds.max == Bounds::kLimit) {
    isFlagMissing = true;
    InFlightDiagnostic error = emitError(location);
    error << "the dimension '" << name << "' is dynamic, and has no range";
    error.attachNote() << "add --dim " << name
                       << "=LO..HI, with the sizes that calls may have";
    return error;
  }

  Bounds both = {std::max(bounds.min, given.bounds.min),
                 std::min(bounds.max, given.bounds.max)};
  if (!given.choices.empty()) {
    llvm::erase_if(given.choices,
                   [&](int64_t n) { return n < both.min || n > both.max; });
    both = given.choices.empty()
               ? Bounds{1, 0}
               : Bounds{given.choices.front(), given.choices.back()};
  }
  bool isTooLow = given.bounds.min < bounds.min;
  std::string need = "the program needs '" + name + "' to be at " +
                     (isTooLow ? "least " + std::to_string(bounds.min)
                               : "most " + std::to_string(bounds.max));
  if (both.min > both.max)
    return emitError(location) << need << ", so --dim leaves it no size";
  if (isTooLow || given.bounds.max > bounds.max)
    emitWarning(location) << need << ", so calls may give only " << both.min
                          << ".." << both.max;
  int64_t slot = llvm::find(slots, name) - slots.begin();
  return NamedDimension{
      Size::getDimension(location.getContext(), name, slot, both.min, both.max),
      given.choices};
}

LogicalResult Dimensions::checkAllUsed(MLIRContext *context) const {
  for (const Flag &flag : flags) {
    if (flag.isUsed)
      continue;
    Suggestion suggestion(flag.name);
    for (const std::string &name : slots)
      suggestion.consider(name);
    InFlightDiagnostic error = emitError(UnknownLoc::get(context));
    error << "--dim names '" << flag.name
          << "', but no dynamic dimension has that name" << suggestion.str();
    error.attachNote() << (slots.empty()
                               ? "all of the program's shapes are static"
                               : "the dynamic dimensions are " +
                                     llvm::join(slots, ", "));
    return error;
  }
  return success();
}

} // namespace weir::importer
