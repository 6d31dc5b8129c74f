//===- FindState.cpp - Which arguments and results are state --------------===//
// A piece of state is named by an argument's path: `cache['k']` is `cache.k`.
// Donated arguments and those of `--state` are pieces. Each is shared with the
// arguments of that name, and the results whose paths end in it, in all
// functions.
//
// Exporters pair a donated argument with the first result of its type. That
// serves for memory, but would make a token the next call's position. So pairs
// are found again here, and where that would be a guess there is no piece.
//
// Expects: core ops, and no tuples. Ensures: `kStateAttr`, and that an argument
// which is donated and paired is donated to its own result.

#include "compiler/Analysis/OpKinds.h"
#include "compiler/Analysis/Values.h"
#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Weir/Extents.h"
#include "compiler/Dialects/Weir/Signature.h"
#include "compiler/Placement/Passes.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringSet.h"

#include <deque>
#include <fnmatch.h>

namespace weir::placement {
using namespace stablehlo;
namespace {

/// An argument or a result.
struct Port {
  unsigned index;
  Value value;
  NamedAttrList &attributes;
  /// The steps of its name, joined by dots.
  std::string path;
  /// The piece that it reads or writes, if any.
  std::string piece;

  // The rest is for arguments.
  /// False if the path would mean something else in another function.
  bool isNamed = true;
  bool isDonated = false;
  /// Whether a flag asks for it to be state.
  bool isAskedFor = false;
  /// Whether several results could be its next value.
  bool isAmbiguous = false;
  Port *next = nullptr;
};

struct Function {
  explicit Function(func::FuncOp op) : op(op), attributes(op) {
    auto add = [](std::vector<Port> &ports, Value value, NamedAttrList &list) {
      auto name = dyn_cast_if_present<StringAttr>(list.get(kNameAttr));
      ports.push_back(
          {unsigned(ports.size()), value, list,
           llvm::join(splitName(name ? name.getValue() : ""), ".")});
    };
    for (auto [value, list] :
         llvm::zip(op.getArguments(), attributes.arguments))
      add(arguments, value, list);
    for (auto [value, list] :
         llvm::zip(op.front().back().getOperands(), attributes.results))
      add(results, value, list);
    llvm::StringMap<int> counts;
    for (const Port &argument : arguments)
      ++counts[argument.path];
    for (Port &argument : arguments) {
      StringRef number = argument.path;
      argument.isNamed = counts[argument.path] == 1 && !number.empty() &&
                         !(number.consume_front("arg") && !number.empty() &&
                           llvm::all_of(number, llvm::isDigit));
      argument.isDonated = bool(argument.attributes.get(kDonatedAttr));
    }
  }

  func::FuncOp op;
  PortAttributes attributes;
  std::vector<Port> arguments, results;
};

/// The type, as in `f32[batch,4]`.
std::string describeType(const Port &port) {
  auto whole = dyn_cast_if_present<TypeAttr>(port.attributes.get(kTypeAttr));
  auto type =
      whole ? cast<RankedTensorType>(whole.getValue()) : typeOf(port.value);
  auto sizes = llvm::map_to_vector(
      readExtents(port.attributes.get(kExtentsAttr), type.getShape()),
      [](Size size) { return size.str(); });
  return std::string(io::elementName(getRuntimeType(type).element)) + "[" +
         llvm::join(sizes, ",") + "]";
}

/// Whether two ports could pass one array. A call checks the sizes that vary.
bool fits(const Port &a, const Port &b) {
  auto getSizes = [](const Port &port) {
    return readExtents(port.attributes.get(kExtentsAttr), shapeOf(port.value));
  };
  return typeOf(a.value).getElementType() == typeOf(b.value).getElementType() &&
         !a.attributes.get(kTypeAttr) == !b.attributes.get(kTypeAttr) &&
         llvm::equal(getSizes(a), getSizes(b), [](Size x, Size y) {
           return x == y || !x.isConstant() || !y.isConstant();
         });
}

StringRef dropStep(StringRef path) { return path.split('.').second; }

void pair(Port &argument, Port &result) {
  argument.next = &result;
  result.piece = argument.piece;
}

// Pairing by names

/// Calls `take` with each of `ports` that has a key, and the only free result
/// whose path ends in that key. The longest key counts.
void matchNames(ArrayRef<Port *> ports, function_ref<StringRef(Port &)> getKey,
                MutableArrayRef<Port> results,
                function_ref<void(Port &, Port &)> take) {
  llvm::StringMap<std::pair<SmallVector<Port *, 1>, SmallVector<Port *, 1>>>
      sides;
  for (Port *port : ports)
    sides[getKey(*port)].first.push_back(port);
  for (Port &result : results) {
    StringRef key = dropStep(result.path);
    while (!key.empty() && !sides.contains(key))
      key = dropStep(key);
    if (!key.empty() && result.piece.empty())
      sides[key].second.push_back(&result);
  }
  for (Port *port : ports)
    if (auto &[owners, found] = sides[getKey(*port)];
        owners.size() == 1 && found.size() == 1)
      take(*port, *found[0]);
}

/// The path without its root, as `state.step` and `result[1].step` share it.
/// Mere indices say nothing.
StringRef getFields(Port &port) {
  StringRef fields = dropStep(port.path);
  return fields.find_first_not_of("0123456789.") == StringRef::npos ? ""
                                                                    : fields;
}

// Pairing by types

/// Those of `results` to which `argument` flows by way of no contraction,
/// reduction or sort, as a counter or a cache does. Stops at two.
SmallVector<Port *> followFlow(const Port &argument, ArrayRef<Port *> results) {
  SmallVector<Port *> found;
  llvm::SetVector<Value> reached(llvm::from_range, ArrayRef(argument.value));
  for (size_t i = 0; i < reached.size() && found.size() < 2; ++i)
    for (OpOperand &use : reached[i].getUses()) {
      Operation *user = use.getOwner();
      unsigned number = use.getOperandNumber();
      if (isa<func::ReturnOp>(user)) {
        auto *result =
            llvm::lower_bound(results, number, [](Port *each, unsigned n) {
              return each->index < n;
            });
        if (result != results.end() && (*result)->index == number)
          found.push_back(*result);
        continue;
      }
      Operation *owner = isa<ReturnOp>(user) ? user->getParentOp() : user;
      if (isLoop(owner) &&
          (owner == user || !isCondition(*user->getParentRegion()))) {
        reached.insert(owner->getResult(number));
        reached.insert(owner->getRegions().back().getArgument(number));
      } else if (isa<CaseOp>(owner) && owner != user) {
        reached.insert(owner->getResult(number));
      } else if (!isControlFlow(owner) &&
                 (!isDominant(user) || !getTiedOperands(user).empty())) {
        reached.insert_range(user->getResults());
      }
    }
  return found;
}

/// The value that `result` updates in place, or null.
Value findUpdated(const Port &result) {
  Value value =
      lookThrough<spmd::ConstrainOp, TransferOp, MaskOp>(result.value);
  Value root = lookThrough<spmd::ConstrainOp, TransferOp, MaskOp,
                           DynamicUpdateSliceOp, ScatterOp>(value);
  return root == value ? nullptr : root;
}

/// Pairs arguments and results of one type. If there are as many of each, they
/// are in the same order, unless all results are updates of the arguments.
void pairAlike(MutableArrayRef<Port *> arguments, ArrayRef<Port *> results) {
  if (results.empty())
    return;
  if (arguments.size() != results.size()) {
    DenseMap<Port *, SmallVector<Port *, 1>> sources;
    for (Port *argument : arguments)
      if (auto found = followFlow(*argument, results); found.size() == 1)
        sources[found[0]].push_back(argument);
    for (auto &[result, found] : sources)
      if (found.size() == 1)
        pair(*found[0], *result);
    return;
  }
  auto getExportersChoice = [](Port *argument) {
    OpOperand *result = getDonatedResult(argument->value);
    return std::pair(result ? result->getOperandNumber() : UINT_MAX,
                     argument->index);
  };
  if (llvm::none_of(arguments, [](Port *each) { return each->isAskedFor; }))
    std::ranges::sort(arguments, {}, getExportersChoice);
  DenseMap<Value, Port *> updates;
  for (Port *result : results)
    updates[findUpdated(*result)] = result;
  bool areAllUpdated = true, isInOrder = true;
  for (auto [argument, result] : llvm::zip(arguments, results)) {
    areAllUpdated &= updates.contains(argument->value);
    isInOrder &= updates.lookup_or(argument->value, result) == result;
  }
  if (areAllUpdated || isInOrder)
    for (auto [argument, result] : llvm::zip(arguments, results))
      pair(*argument, *updates.lookup_or(argument->value, result));
}

void pairDonors(Function &function) {
  auto listUnpaired = [&] {
    return llvm::filter_to_vector(
        llvm::make_pointer_range(function.arguments),
        [](Port *each) { return each->isDonated && !each->next; });
  };
  auto pairIfFit = [](Port &argument, Port &result) {
    if (fits(argument, result))
      pair(argument, result);
  };
  matchNames(
      listUnpaired(), [](Port &port) { return StringRef(port.path); },
      function.results, pairIfFit);
  matchNames(listUnpaired(), getFields, function.results, pairIfFit);

  llvm::StringMap<std::pair<SmallVector<Port *>, SmallVector<Port *>>> byType;
  for (Port *argument : listUnpaired())
    byType[describeType(*argument)].first.push_back(argument);
  for (Port &result : function.results)
    if (result.piece.empty() && !byType.empty())
      byType[describeType(result)].second.push_back(&result);
  for (auto &[arguments, results] : llvm::make_second_range(byType)) {
    pairAlike(arguments, results);
    bool hasFree =
        llvm::any_of(results, [](Port *each) { return each->piece.empty(); });
    for (Port *argument : arguments)
      argument->isAmbiguous = hasFree && !argument->next;
  }
}

/// Gives each paired donor's buffer to its own result.
void redirectDonations(Function &function) {
  BitVector isTaken(function.results.size());
  for (const Port &argument : function.arguments)
    if (argument.next && argument.isDonated &&
        argument.value.getType() == argument.next->value.getType()) {
      argument.attributes.set(
          kDonatedAttr,
          Builder(function.op).getI64IntegerAttr(argument.next->index));
      isTaken.set(argument.next->index);
    }
  for (const Port &argument : function.arguments)
    if (auto donated = dyn_cast_if_present<IntegerAttr>(
            argument.attributes.get(kDonatedAttr));
        donated && isTaken[donated.getInt()] &&
        argument.next != &function.results[donated.getInt()])
      argument.attributes.erase(kDonatedAttr);
}

class StateFinder {
public:
  explicit StateFinder(ModuleOp module) : module(module) {
    for (auto op : module.getOps<func::FuncOp>())
      functions.emplace_back(op);
  }

  LogicalResult run(ArrayRef<std::string> donate, ArrayRef<std::string> state) {
    std::vector<Rule> rules;
    for (StringRef text : donate)
      rules.push_back({"--donate", text, /*donates=*/true});
    for (StringRef text : state)
      rules.push_back({"--state", text, /*donates=*/false});
    for (const Rule &rule : rules)
      if (failed(markArguments(rule)))
        return failure();
    for (Function &function : functions)
      namePieces(function);
    for (const Rule &rule : rules)
      if (rule.text.contains('=') && failed(markResults(rule)))
        return failure();
    for (Function &function : functions) {
      pairDonors(function);
      for (Port &argument : function.arguments)
        if (argument.next || (argument.isAskedFor && !argument.isDonated))
          pieces.try_emplace(argument.piece, &argument);
    }
    if (failed(checkDonors()))
      return failure();
    for (Function &function : functions) {
      redirectDonations(function);
      sharePieces(function);
    }
    return success();
  }

private:
  /// `ARGUMENTS[=RESULTS]`, each a glob that may start with `FUNCTION:`.
  struct Rule {
    StringRef flag, text;
    bool donates;
  };

  InFlightDiagnostic fail(const Rule &rule) {
    return emitError(module.getLoc())
           << rule.flag << " '" << rule.text << "': ";
  }

  /// The ports of `function` that are, or are under, what `glob` names.
  SmallVector<Port *> match(StringRef glob, Function &function,
                            MutableArrayRef<Port> ports) {
    if (auto [name, rest] = glob.split(':');
        !rest.empty() && module.lookupSymbol(name)) {
      if (name != function.op.getName())
        return {};
      glob = rest;
    }
    std::string pattern = llvm::join(splitName(glob), "."),
                under = pattern + ".*";
    return llvm::filter_to_vector(
        llvm::make_pointer_range(ports), [&](Port *port) {
          return fnmatch(pattern.c_str(), port->path.c_str(), FNM_NOESCAPE) ==
                     0 ||
                 fnmatch(under.c_str(), port->path.c_str(), FNM_NOESCAPE) == 0;
        });
  }

  LogicalResult reportNoMatch(const Rule &rule, StringRef kind,
                              std::vector<Port> Function::*ports) {
    constexpr size_t kMaxExamples = 8;
    InFlightDiagnostic error = fail(rule) << "the glob matches no " << kind;
    for (Function &function : functions) {
      Diagnostic &note = error.attachNote() << "the " << kind << "s of "
                                            << function.op.getName() << " are";
      ArrayRef<Port> all = function.*ports;
      for (const Port &port : all.take_front(kMaxExamples))
        note << " " << port.path;
      if (all.size() > kMaxExamples)
        note << " and " << all.size() - kMaxExamples << " more";
      if (all.empty())
        note << " none";
    }
    return error;
  }

  LogicalResult markArguments(const Rule &rule) {
    bool matchesAny = false;
    for (Function &function : functions)
      for (Port *argument :
           match(rule.text.split('=').first, function, function.arguments)) {
        argument->isDonated |= rule.donates;
        matchesAny = argument->isAskedFor = true;
      }
    return matchesAny ? success()
                      : reportNoMatch(rule, "argument", &Function::arguments);
  }

  /// Without names, donated arguments are shared in their order.
  static void namePieces(Function &function) {
    int count = 0;
    for (Port &argument : function.arguments)
      if (argument.isDonated && !argument.isNamed)
        argument.piece = "state" + std::to_string(count++);
      else if (argument.isDonated || argument.isAskedFor)
        argument.piece = argument.path;
  }

  /// The results that `--donate` names follow their own function's arguments.
  LogicalResult markResults(const Rule &rule) {
    auto [argumentGlob, resultGlob] = rule.text.split('=');
    if (!rule.donates && !module.lookupSymbol(resultGlob.split(':').first))
      return fail(rule) << "expected the function that writes the state, as in "
                           "cross=encode:result";
    llvm::MapVector<StringRef, Port *> all;
    for (Function &function : functions)
      for (Port *argument : match(argumentGlob, function, function.arguments))
        all.try_emplace(argument->piece, argument);
    bool matchesAny = false;
    for (Function &function : functions) {
      SmallVector<Port *> results =
          match(resultGlob, function, function.results);
      SmallVector<Port *> arguments =
          rule.donates ? match(argumentGlob, function, function.arguments)
                       : llvm::to_vector(llvm::make_second_range(all));
      if (results.empty() || arguments.empty())
        continue;
      matchesAny = true;
      if (results.size() != arguments.size())
        return fail(rule) << "the globs match " << arguments.size()
                          << " arguments, but " << results.size()
                          << " results of " << function.op.getName();
      for (auto [argument, result] : llvm::zip(arguments, results)) {
        if (!fits(*argument, *result))
          return fail(rule)
                 << argument->path << " is " << describeType(*argument)
                 << ", but " << result->path << " of " << function.op.getName()
                 << " is " << describeType(*result);
        if (!result->piece.empty() || (rule.donates && argument->next))
          return fail(rule) << "an earlier rule has paired " << argument->path
                            << " or " << result->path;
        result->piece = argument->piece;
        if (rule.donates)
          argument->next = result;
      }
    }
    return matchesAny ? success()
                      : reportNoMatch(rule, "result", &Function::results);
  }

  /// A function with no result for an argument of `--donate` only reads it.
  LogicalResult checkDonors() {
    for (Function &function : functions)
      for (Port &argument : function.arguments) {
        if (!argument.isAskedFor || !argument.isDonated || argument.next ||
            (!argument.isAmbiguous && argument.isNamed &&
             pieces.contains(argument.piece)))
          continue;
        InFlightDiagnostic error = emitError(module.getLoc());
        error << "--donate: " << argument.path << " of "
              << function.op.getName() << " is " << describeType(argument)
              << ", and "
              << (argument.isAmbiguous
                      ? "it is not clear which result of that type is its next "
                        "value"
                      : "no result of that type is left for it");
        error.attachNote()
            << "name the result, as in --donate " << argument.path
            << "=RESULT, or use --state for an argument that is only read";
        return error;
      }
    return success();
  }

  /// Warns where a flag's piece and a port of its name are kept apart.
  bool checkFit(const Port &first, const Port &port, Function &function) {
    if (fits(first, port))
      return true;
    if (first.isAskedFor)
      emitWarning(module.getLoc())
          << port.path << " of " << function.op.getName() << " is "
          << describeType(port) << ", so it cannot share the state "
          << first.piece << ", which is " << describeType(first);
    return false;
  }

  void sharePieces(Function &function) {
    for (Port &argument : function.arguments) {
      Port *first = pieces.lookup(argument.piece.empty() && argument.isNamed
                                      ? argument.path
                                      : argument.piece);
      bool isShared = first && checkFit(*first, argument, function);
      // The call would use up a piece that it gives nothing back for.
      if (!argument.next)
        argument.piece = isShared && !argument.attributes.get(kDonatedAttr)
                             ? first->piece
                             : "";
    }
    llvm::StringSet<> written;
    for (const Port &result : function.results)
      written.insert(result.piece);
    matchNames(
        llvm::to_vector(llvm::make_second_range(pieces)),
        [](Port &port) { return port.isNamed ? StringRef(port.path) : ""; },
        function.results,
        [&](Port &first, Port &result) {
          if (!written.contains(first.piece) &&
              checkFit(first, result, function))
            result.piece = first.piece;
        });
    for (const Port &port :
         llvm::concat<Port>(function.arguments, function.results))
      if (!port.piece.empty())
        port.attributes.set(kStateAttr,
                            StringAttr::get(module.getContext(), port.piece));
    function.attributes.writeTo(function.op);
  }

  ModuleOp module;
  std::deque<Function> functions;
  /// The first argument of each piece.
  llvm::MapVector<std::string, Port *, llvm::StringMap<unsigned>> pieces;
};

} // namespace

LogicalResult findState(ModuleOp module, ArrayRef<std::string> donate,
                        ArrayRef<std::string> state) {
  return StateFinder(module).run(donate, state);
}

} // namespace weir::placement
