//===- ReadPrecisions.cpp - Which products may round their operands -------===//
// An `algorithm` of one pass lets a product round its f32 operands to that
// algorithm's type. Any other algorithm, and the precision HIGHEST, demand all
// of f32. `--tf32` decides for the products that say neither.
// Ensures: just the products that may round have `kRoundsToAttr`. Those that
// Weir makes later, as for a solver or an FFT, therefore do not.

#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "compiler/Dialects/Weir/Precision.h"
#include "compiler/Import/Stablehlo/Passes.h"
#include "compiler/Import/Stablehlo/ReadProgram.h"
#include "mlir/AsmParser/AsmParser.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringExtras.h"

namespace weir::importer {

/// The type that the text of a product's precision and algorithm asks for its
/// operands. Empty if the text leaves that open.
static StringRef findOperandType(std::string text) {
  llvm::erase_if(text, llvm::isSpace);
  auto has = [&](const Twine &words) {
    return StringRef(text).contains(words.str());
  };
  if (has("HIGHEST"))
    return "f32";
  for (StringRef type : {"tf32", "bf16", "f16"})
    if (has("lhs_precision_type=" + type + ",rhs_precision_type=" + type +
            ",") &&
        has("lhs_component_count=1,rhs_component_count=1,"
            "num_primitive_operations=1,"))
      return type;
  return has("lhs_precision_type") ? "f32" : "";
}

/// Turns `precision = [...], algorithm = <...>` into an attribute.
static void rewriteShortForms(MutableArrayRef<char> buffer) {
  StringRef text(buffer.data(), buffer.size());
  for (size_t at = 0; (at = text.find("stablehlo.dot", at)) < text.size();) {
    // The clauses come last before the attributes, or else before the types.
    StringRef clauses = text.slice(at, text.find_first_of(":{\"", at));
    at += clauses.size();
    // Without operands, this is an attribute of the generic form.
    clauses = clauses.substr(clauses.find('%'));
    auto isClause = [](StringRef rest) {
      return rest.consume_front(",") &&
             (rest.ltrim().starts_with("precision") ||
              rest.ltrim().starts_with("algorithm"));
    };
    while (!clauses.empty() && !isClause(clauses))
      clauses = clauses.drop_front();
    StringRef type = findOperandType(clauses.str()), rest = text.substr(at);
    if (type.empty())
      continue;
    bool hasOthers = rest.consume_front("{");
    std::string attribute = ("{" + kRoundsToAttr + "=" + type).str();
    attribute += !hasOthers ? "}" : rest.ltrim().starts_with("}") ? "" : ",";
    // What follows keeps its line, and as a rule its column.
    attribute.append(clauses.count('\n'), '\n');
    if (size_t room = clauses.size() + hasOthers; attribute.size() <= room) {
      attribute.resize(room, ' ');
      llvm::copy(attribute, buffer.begin() + (at - clauses.size()));
    }
  }
}

/// The parser drops properties that an op lacks, but keeps any attribute. So
/// this turns a product's `<{properties}> {attributes}` into one dictionary.
static void rewriteGenericForms(MutableArrayRef<char> buffer) {
  StringRef text(buffer.data(), buffer.size());
  for (size_t at = 0; (at = text.find("<{", at)) < text.size();) {
    size_t begin = std::exchange(at, text.find("}>", at));
    StringRef properties = text.slice(begin, at);
    if (at == StringRef::npos ||
        !(properties.contains("#stablehlo<precision HIGHEST>") ||
          properties.contains("#stablehlo.dot_algorithm<")))
      continue;
    buffer[begin] = buffer[at + 1] = ' ';
    if (StringRef rest = text.substr(at + 1).ltrim(); rest.consume_front("{")) {
      buffer[at] = rest.ltrim().starts_with("}") ? ' ' : ',';
      buffer[text.size() - rest.size() - 1] = ' ';
    }
  }
}

void keepPrecisions(MutableArrayRef<char> buffer) {
  rewriteShortForms(buffer);
  rewriteGenericForms(buffer);
}

static bool isProduct(Operation *op) {
  using namespace stablehlo;
  auto composite = dyn_cast<CompositeOp>(op);
  StringRef name =
      composite ? composite.getName() : op->getName().getStringRef();
  return isa<DotOp, DotGeneralOp, ConvolutionOp, DynamicConvOp>(op) ||
         name == "chlo.ragged_dot";
}

LogicalResult readPrecisions(ModuleOp module, bool allowsTf32) {
  module.walk([&](Operation *op) {
    if (!isProduct(op))
      return;
    Type type = getAllowedRounding(op);
    if (!op->removeDiscardableAttr(kRoundsToAttr)) {
      std::string text;
      llvm::raw_string_ostream stream(text);
      for (StringRef name :
           {"precision_config", "algorithm", "composite_attributes"})
        if (Attribute attribute = getAnyAttr(op, name))
          stream << attribute;
      if (StringRef name = findOperandType(text); !name.empty())
        type = parseType(name, op->getContext());
      else if (allowsTf32)
        type = FloatTF32Type::get(op->getContext());
    }
    auto isSingle = [](Type operand) {
      return getElementTypeOrSelf(operand).isF32();
    };
    if (type && !type.isF32() && llvm::any_of(op->getOperandTypes(), isSingle))
      op->setDiscardableAttr(kRoundsToAttr, TypeAttr::get(type));
  });
  return success();
}

} // namespace weir::importer
