//===- Quantize.cpp - Choose the weights that `--quantize` rounds ---------===//
// Expects: core ops, with no dead ones. Ensures: a weight that is to be narrow
// has a `Quantization`, the same in all functions, and has been found finite.
// It keeps its wide type until `raise-dequantize`.

#include "compiler/Dialects/Weir/Globs.h"
#include "compiler/Simplify/Narrow/Passes.h"
#include "compiler/Simplify/Narrow/Readers.h"

namespace weir::simplifier {
namespace {

/// A smaller weight saves next to nothing, so only a glob quantizes it.
constexpr int64_t kMinElements = 1 << 14;
constexpr uint32_t kWide = 32;

struct Rule {
  StringRef text;
  /// Absent in the rule for all large weights.
  std::optional<StringRef> glob;
  uint32_t bits = kWide;
  size_t matchCount = 0;
};

struct Candidate {
  SmallVector<WeightOp, 2> ops;
  Readers readers;
  const Rule *rule = nullptr;
};

class Quantizer {
public:
  Quantizer(ModuleOp module, BoundWeights &weights)
      : module(module), weights(weights) {
    ReaderAnalysis analysis(module);
    module.walk([&](WeightOp op) {
      Candidate &candidate = candidates[op.getKey()];
      candidate.ops.push_back(op);
      candidate.readers.add(analysis.get(op));
    });
  }

  LogicalResult addRule(StringRef text) {
    Rule &rule = rules.emplace_back(text);
    StringRef format = text;
    if (text.contains('='))
      std::tie(rule.glob, format) = text.rsplit('=');
    if (format != "int4" && format != "int8" && format != "none")
      return fail(rule) << "found the format '" << format
                        << "', expected int8, int4 or none";
    rule.bits = format == "none" ? kWide : format == "int8" ? 8 : 4;
    if (weights.byKey.empty() && (rule.glob || rule.bits != kWide)) {
      InFlightDiagnostic error = fail(rule) << "the program has no weights";
      error.attachNote() << "make them arguments, and bind those with "
                            "--weights; constants are never quantized";
      return error;
    }
    if (rule.glob)
      return match(rule);
    if (blanket && blanket->bits != rule.bits)
      return fail(rule) << "'" << blanket->text
                        << "' is already the format of all large weights";
    blanket = &rule;
    return success();
  }

  LogicalResult run() {
    for (auto &[key, weight] : weights.byKey) {
      Candidate &candidate = candidates[key];
      if (failed(weight.isStoredNarrow ? keep(weight, candidate)
                                       : choose(key, weight, candidate)))
        return failure();
      if (!weight.quantization)
        continue;
      const Rule *rule = getRule(candidate);
      weight.quantization->roundsActivations = rule && rule->bits != kWide;
      usedRules.insert(rule);
      for (WeightOp op : candidate.ops)
        weight.quantization->attachTo(op);
    }
    for (const Rule &rule : rules)
      if (rule.bits != kWide &&
          !usedRules.contains(rule.glob ? &rule : blanket))
        emitWarning(UnknownLoc::get(module.getContext()))
            << "--quantize '" << rule.text
            << "' quantizes no weight; --explain says why";
    return success();
  }

private:
  InFlightDiagnostic fail(const Rule &rule) {
    return emitError(module.getLoc()) << "--quantize '" << rule.text << "': ";
  }

  const Rule *getRule(const Candidate &candidate) const {
    return candidate.rule ? candidate.rule : blanket;
  }

  /// Of several globs, a weight follows the one that matches the fewest.
  LogicalResult match(Rule &rule) {
    SmallVector<Candidate *> matches;
    for (const std::string &key : llvm::make_first_range(weights.byKey)) {
      Candidate &candidate = candidates[key];
      SmallVector<std::string> names = {key};
      for (WeightOp op : candidate.ops)
        names.append(getSpellings(op));
      if (llvm::any_of(names, [&](const std::string &name) {
            return matchesGlob(*rule.glob, name);
          }))
        matches.push_back(&candidate);
    }
    rule.matchCount = matches.size();
    for (Candidate *candidate : matches)
      if (!candidate->rule || rule.matchCount < candidate->rule->matchCount)
        candidate->rule = &rule;
    if (!matches.empty())
      return success();
    constexpr size_t kMaxExamples = 8;
    InFlightDiagnostic error = fail(rule) << "the glob matches no weight";
    Diagnostic &note = error.attachNote() << "the weights are";
    for (auto [index, entry] : llvm::enumerate(weights.byKey))
      if (index < kMaxExamples)
        note << " " << entry.first;
    if (weights.byKey.size() > kMaxExamples)
      note << " and " << weights.byKey.size() - kMaxExamples << " more";
    return error;
  }

  LogicalResult keep(BoundWeights::Weight &weight, const Candidate &candidate) {
    const Quantization &stored = *weight.quantization;
    weight.reason = "its file has it so";
    if (const Rule *rule = getRule(candidate);
        rule && rule->bits > stored.format.bits)
      return fail(*rule) << "the weights have '" << stored.key << "' only as "
                         << stored.getName() << "; use the original checkpoint";
    return success();
  }

  /// Why the weight cannot be quantized, or nothing.
  static StringRef findObstacle(const io::TensorType &type, const Rule *rule,
                                const Readers &readers) {
    using enum io::ElementType;
    if (!rule || rule->bits == kWide)
      return rule ? "the format is none" : "no glob matches it";
    if (!llvm::is_contained({F32, F16, BF16}, type.element))
      return "it is not of f32, f16 or bf16";
    if (!readers.axis || product(type.shape) == 0)
      return "no product or gather reads its rows or columns";
    return "";
  }

  /// Why only a glob quantizes the weight, or nothing.
  static std::string findDrawback(ArrayRef<int64_t> shape,
                                  const Readers &readers) {
    if (product(shape) < kMinElements)
      return concat("it has under ", kMinElements, " elements");
    if (shape[*readers.axis] < io::kQuantizedBlock)
      return concat("dimension ", *readers.axis, " is shorter than a block");
    if (readers.other)
      return readers.other->getName().getStringRef().str() + " also reads it";
    return "";
  }

  LogicalResult choose(const std::string &key, BoundWeights::Weight &weight,
                       const Candidate &candidate) {
    if (rules.empty())
      return success();
    const Readers &readers = candidate.readers;
    weight.reason = findObstacle(weight.type, getRule(candidate), readers);
    if (!weight.reason.empty())
      return success();
    const Rule &rule = *getRule(candidate);
    weight.reason = rule.glob ? "" : findDrawback(weight.type.shape, readers);
    // A table of masks may hold infinities, but no matrix should.
    if (!weight.reason.empty() && !readers.isMultiplied)
      return success();
    // A tied embedding's errors go straight into the logits.
    bool isTied = !rule.glob && rule.bits == 4 && readers.isMultiplied &&
                  readers.isGathered && weight.type.shape.size() == 2;
    uint32_t axis = *readers.axis, bits = isTied ? 8 : rule.bits;

    // `bind-weights` has found the tensor before.
    io::HostTensor wide =
        io::findWeights(weights.checkpoints, weight.getStored(key))->front();
    Result<io::ElementType> scale = io::chooseScaleType(wide, axis, bits);
    if (!scale.ok())
      return fail(rule) << "weight '" << key << "' "
                        << scale.status().message();
    if (!weight.reason.empty())
      return success();
    weight.reason = isTied ? "it is both looked up and multiplied"
                           : "--quantize '" + rule.text.str() + "' says so";
    WeightOp first = candidate.ops.front();
    weight.quantization = {key, first.getType(), {axis, bits, *scale}};
    return success();
  }

  ModuleOp module;
  BoundWeights &weights;
  llvm::StringMap<Candidate> candidates;
  std::deque<Rule> rules;
  const Rule *blanket = nullptr;
  DenseSet<const Rule *> usedRules;
};

} // namespace

LogicalResult quantize(ModuleOp module, ArrayRef<std::string> rules,
                       BoundWeights &weights) {
  if (rules.empty() && llvm::none_of(weights.byKey, [](const auto &entry) {
        return entry.second.isStoredNarrow;
      }))
    return success();
  Quantizer quantizer(module, weights);
  for (StringRef rule : rules)
    if (failed(quantizer.addRule(rule)))
      return failure();
  return quantizer.run();
}

} // namespace weir::simplifier
