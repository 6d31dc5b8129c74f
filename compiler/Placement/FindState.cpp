//===- FindState.cpp - Which arguments and results are state --------------===//
// A piece of state is named by an argument's path: `cache['k']` is `cache.k`.
// Donated arguments and those of `--state` are pieces, and each is shared by
// all functions. Where it is not clear which result of some function writes a
// piece, there is no such piece: a caller must then pass it, and cannot be
// misled.
//
// Expects: core ops, and no tuples. Ensures: `kStateAttr`, and that an argument
// which is donated and paired is donated to its own result.

#include "compiler/Placement/Passes.h"
#include "compiler/Placement/StatePorts.h"
#include "llvm/ADT/MapVector.h"

#include <deque>
#include <fnmatch.h>

namespace weir::placement {
using namespace placement::state;
namespace {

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
      for (Port &argument : function.arguments) {
        if (argument.next || (argument.isAskedFor && !argument.isDonated))
          pieces.try_emplace(argument.piece, &argument);
        if (argument.next)
          updaters.try_emplace(argument.piece, &function, argument.next);
      }
    }
    if (failed(checkDonors()))
      return failure();
    for (Function &function : functions) {
      findReaders(function);
      findWriters(function);
      findDoubts(function);
      redirectDonations(function);
    }
    for (Function &function : functions)
      markPieces(function);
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
    if (auto [name, rest] = resultGlob.split(':');
        !rule.donates && rest == "none") {
      for (Function &function : functions)
        if (function.op.getName() == name) {
          function.unwritten.insert_range(llvm::make_first_range(all));
          for (Port &argument : function.arguments)
            argument.isDonated &= !all.contains(argument.piece);
        }
      return success();
    }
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
            argument.isAmbiguous ||
            (argument.isNamed && pieces.contains(argument.piece)))
          continue;
        InFlightDiagnostic error = emitError(module.getLoc());
        error << "--donate: " << argument.path << " of "
              << function.op.getName() << " is " << describeType(argument)
              << ", and no result of that type is left for it";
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

  void findReaders(Function &function) {
    for (Port &argument : function.arguments) {
      Port *first = pieces.lookup(argument.piece.empty() && argument.isNamed
                                      ? argument.path
                                      : argument.piece);
      bool isShared = first && checkFit(*first, argument, function);
      if (!argument.next)
        argument.piece = isShared ? first->piece : "";
    }
  }

  /// The first argument of each piece that `function` may yet write.
  SmallVector<Port *> listOpen(Function &function) {
    llvm::StringSet<> settled = function.unwritten;
    for (const Port &result : function.results)
      settled.insert(result.piece);
    return llvm::filter_to_vector(
        llvm::make_second_range(pieces),
        [&](Port *first) { return !settled.contains(first->piece); });
  }

  /// Finds the results that write pieces which `function` has not paired. An
  /// export drops an argument that is only overwritten.
  void findWriters(Function &function) {
    llvm::StringMap<Port *> readers;
    for (Port &argument : function.arguments)
      readers[argument.piece] = &argument;
    auto write = [&](Port &first, Port &result) {
      if (!result.piece.empty() || !fits(first, result))
        return;
      result.piece = first.piece;
      if (Port *reader = readers.lookup(first.piece))
        reader->next = &result;
    };
    matchPaths(
        llvm::filter_to_vector(listOpen(function),
                               [](Port *first) { return first->isNamed; }),
        function.results, [&](Port &first, Port &result) {
          if (checkFit(first, result, function))
            write(first, result);
        });

    // What a function computes from a piece, such as its gradient, may have the
    // piece's structure. So only an update counts there.
    DenseMap<Value, SmallVector<Port *, 1>> updates;
    for (Port &result : function.results)
      updates[findUpdated(result)].push_back(&result);
    for (Port *first : listOpen(function))
      if (Port *reader = readers.lookup(first->piece);
          reader && updaters.contains(first->piece) &&
          updates[reader->value].size() == 1)
        write(*first, *updates[reader->value][0]);

    auto listUnread = [&] {
      return llvm::filter_to_vector(listOpen(function), [&](Port *first) {
        return updaters.contains(first->piece) &&
               !readers.contains(first->piece);
      });
    };
    for (auto match : {matchFields, matchTrees})
      match(listUnread(), function.results, write);
    DenseSet<Function *> alike;
    for (Function &other : functions)
      if (other.results.size() > 1 &&
          llvm::equal(
              other.results, function.results,
              [](const Port &a, const Port &b) { return a.path == b.path; }))
        alike.insert(&other);
    for (Port *first : listUnread())
      if (auto [updater, result] = updaters.at(first->piece);
          alike.contains(updater))
        write(*first, function.results[result->index]);
  }

  /// Notes the pieces that a result of `function` might write, and names the
  /// flags that settle it if a flag has asked for the piece.
  void findDoubts(Function &function) {
    StringRef name = function.op.getName();
    auto warn = [&](const Port &argument) {
      return emitWarning(module.getLoc())
             << argument.path
             << " is not state, because it is not clear which result of "
             << name << " is its next value; add ";
    };
    // One message stands for all the leaves of an argument.
    llvm::StringSet<> reported;
    auto isNews = [&](const Port &argument) {
      return argument.isAskedFor &&
             reported.insert(StringRef(argument.path).split('.').first).second;
    };
    for (Port &argument : function.arguments)
      if (argument.isAmbiguous && !argument.next) {
        doubtful.insert(argument.piece);
        if (isNews(argument))
          warn(argument) << "--donate " << argument.path << "=" << name
                         << ":RESULT";
      }
    for (Port *first : listOpen(function))
      if (updaters.contains(first->piece) &&
          llvm::any_of(function.results, [&](const Port &result) {
            return result.piece.empty() && fits(*first, result);
          })) {
        doubtful.insert(first->piece);
        if (isNews(*first))
          warn(*first) << "--state " << first->path << "=" << name
                       << ":RESULT, or --state " << first->path << "=" << name
                       << ":none";
      }
  }

  void markPieces(Function &function) {
    for (const Port &port :
         llvm::concat<Port>(function.arguments, function.results))
      // A call would use up a donated piece that it gives nothing back for.
      if (!port.piece.empty() && !doubtful.contains(port.piece) &&
          (port.next || !port.attributes.get(kDonatedAttr)))
        port.attributes.set(kStateAttr,
                            StringAttr::get(module.getContext(), port.piece));
    function.attributes.writeTo(function.op);
  }

  ModuleOp module;
  std::deque<Function> functions;
  /// The first argument of each piece.
  llvm::MapVector<std::string, Port *, llvm::StringMap<unsigned>> pieces;
  /// The first function that pairs each piece, and its result.
  llvm::StringMap<std::pair<Function *, Port *>> updaters;
  llvm::StringSet<> doubtful;
};

} // namespace

LogicalResult findState(ModuleOp module, ArrayRef<std::string> donate,
                        ArrayRef<std::string> state) {
  return StateFinder(module).run(donate, state);
}

} // namespace weir::placement
