//===- Parser.cpp - PTX text to kernels -----------------------------------===//

#include "tests/cuda/ptx/Decoder.h"

#include <algorithm>
#include <charconv>
#include <unordered_map>

namespace weir::emulator {
namespace {

/// Shared variables lie this far apart, so that an overrun hits none of them.
constexpr uint32_t kSharedGapBytes = 128;

uint32_t alignUp(uint32_t value, uint32_t alignment) {
  return (value + alignment - 1) / alignment * alignment;
}

bool isWordCharacter(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) || c == '_' || c == '$' ||
         c == '%' || c == '.';
}

/// Words, strings and single marks, and then an empty token.
std::vector<std::string_view> tokenize(std::string_view text) {
  std::vector<std::string_view> tokens;
  while (!text.empty()) {
    size_t length = 1;
    bool isKept = true;
    if (text.starts_with("//") || text.starts_with("/*")) {
      length = text[1] == '/' ? text.find('\n') : text.find("*/") + 2;
      isKept = false;
    } else if (text[0] == '"') {
      length = text.find('"', 1) + 1;
    } else if (isWordCharacter(text[0])) {
      while (length < text.size() && (isWordCharacter(text[length]) ||
                                      text.substr(length).starts_with("::")))
        length += text[length] == ':' ? 2 : 1;
    } else {
      isKept = !std::isspace(static_cast<unsigned char>(text[0]));
    }
    length = std::clamp<size_t>(length, 1, text.size());
    if (isKept)
      tokens.push_back(text.substr(0, length));
    text.remove_prefix(length);
  }
  tokens.emplace_back();
  return tokens;
}

struct Variable {
  std::string name;
  uint32_t alignment = 0, elementBytes = 0, sizeBytes = 0;
};

class Parser {
public:
  Parser(std::string_view text, int device)
      : tokens(tokenize(text)), lastEnd(std::to_address(text.begin())),
        device(device), scopes(1) {}

  Program parse();

private:
  std::string_view peek(size_t ahead = 0) const {
    return tokens[std::min(at + ahead, tokens.size() - 1)];
  }
  std::string_view next() {
    if (peek().empty())
      violation("the PTX ends too soon");
    return tokens[at++];
  }
  bool accept(std::string_view token) { return peek() == token && ++at; }
  void expect(std::string_view token) {
    if (!accept(token))
      violation("found '", peek(), "' in the PTX, expected '", token, "'");
  }

  int64_t parseNumber();
  Variable parseVariable();
  void parseGlobal();
  void parseDeclaration();
  void parseKernel();
  void parseRegisters(Decoder &decoder);
  void parseBody(Decoder &decoder);
  void parseInstruction(Decoder &decoder);
  Operand parseOperand();
  Operand lookUp(const std::string &name);

  std::vector<std::string_view> tokens;
  size_t at = 0;
  /// Where the latest instruction ends, and on which line.
  const char *lastEnd;
  uint32_t line = 1;
  int device;
  Program program;
  /// Registers and the addresses of variables, innermost last.
  std::vector<std::unordered_map<std::string, Operand>> scopes;
  /// Shared variables take room only in the kernels that name them.
  std::map<std::string, Variable> sharedVariables;

  // The state of the kernel being parsed.
  Code *code = nullptr;
  std::map<std::string_view, uint32_t> labels;
  std::vector<std::pair<uint32_t, std::string_view>> branches;
};

int64_t Parser::parseNumber() {
  bool isNegative = accept("-");
  std::string_view text = next(), digits = text;
  // A float is written as its bits, after `0f` or `0d`.
  bool isHex = text.size() > 2 && text[0] == '0' && std::isalpha(text[1]);
  digits.remove_prefix(isHex ? 2 : 0);
  digits.remove_suffix(digits.ends_with('U') ? 1 : 0);
  uint64_t value = 0;
  const char *end = std::to_address(digits.end());
  if (std::from_chars(&digits[0], end, value, isHex ? 16 : 10).ptr != end)
    violation("found '", text, "' in the PTX, expected a number");
  return static_cast<int64_t>(isNegative ? -value : value);
}

Variable Parser::parseVariable() {
  Variable variable;
  while (peek().starts_with('.')) {
    std::string_view word = next();
    // After the type, an alignment is that of what a parameter points to.
    if (word == ".align") {
      uint32_t alignment = parseNumber();
      variable.alignment =
          variable.elementBytes ? variable.alignment : alignment;
    } else if (std::optional<Type> type = Type::parse(word.substr(1))) {
      variable.elementBytes = type->bits / 8;
    } else if (word != ".ptr" && word != ".global" && word != ".ptr.global") {
      violation("unknown attribute of a variable: ", word);
    }
  }
  variable.alignment = std::max(variable.alignment, variable.elementBytes);
  variable.name = next();
  variable.sizeBytes = variable.elementBytes;
  if (accept("[")) {
    variable.sizeBytes *= peek() == "]" ? 0 : parseNumber();
    expect("]");
  }
  return variable;
}

void Parser::parseGlobal() {
  Variable variable = parseVariable();
  uint64_t address = allocateGlobal(device, variable.sizeBytes);
  program.variables.push_back(address);
  scopes[0][variable.name].value = static_cast<int64_t>(address);
  std::memset(locateGlobal(device, address, variable.sizeBytes), 0,
              variable.sizeBytes);
  if (accept("=")) {
    bool isList = accept("{");
    do {
      int64_t value = parseNumber();
      std::memcpy(locateGlobal(device, address, variable.elementBytes), &value,
                  variable.elementBytes);
      address += variable.elementBytes;
    } while (accept(","));
    if (isList)
      expect("}");
  }
  expect(";");
}

Operand Parser::lookUp(const std::string &name) {
  for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope)
    if (auto found = scope->find(name); found != scope->end())
      return found->second;
  auto shared = sharedVariables.find(name);
  if (shared == sharedVariables.end())
    return {.label = tokens[at - 1]};
  const Variable &variable = shared->second;
  uint32_t &end = code->dynamicSharedOffset;
  // Dynamic memory follows all static variables, so none may come after it.
  if (!code->sharedVariables.empty() && !code->sharedVariables.back().second)
    violation("shared variable '", name,
              "' is first used after dynamic memory");
  // A variable gets the alignment that it asks for, and no more.
  uint32_t offset = alignUp(end + kSharedGapBytes, 2 * variable.alignment) +
                    variable.alignment;
  code->sharedVariables.emplace_back(offset, variable.sizeBytes);
  end = offset + variable.sizeBytes;
  return scopes[1][name] = {.value = offset};
}

Operand Parser::parseOperand() {
  Operand operand;
  if (bool isCall = accept("("); isCall || accept("{")) {
    do
      operand.items.push_back(parseOperand());
    while (accept(","));
    expect(isCall ? ")" : "}");
  } else if (accept("[")) {
    operand = parseOperand();
    expect("]");
  } else if (peek() == "-" || std::isdigit(peek()[0])) {
    operand.value = parseNumber();
  } else {
    bool isNegated = accept("!");
    operand = lookUp(std::string(next()));
    operand.isNegated = isNegated;
    if (accept("+"))
      operand.value += parseNumber();
    if (accept("|"))
      return {.items = {operand, parseOperand()}};
  }
  return operand;
}

void Parser::parseRegisters(Decoder &decoder) {
  std::optional<Type> type = Type::parse(next().substr(1));
  if (!type)
    violation("unknown type of register: ", tokens[at - 1]);
  auto declare = [&](const std::string &name) {
    scopes.back()[name] = {decoder.newRegister(type->isWide()),
                           type->bits * (type->isPair ? 2 : 1)};
  };
  do {
    std::string name(next());
    if (!accept("<")) {
      declare(name);
      continue;
    }
    for (int64_t i = 0, count = parseNumber(); i < count; ++i)
      declare(name + std::to_string(i));
    expect(">");
  } while (accept(","));
  expect(";");
}

void Parser::parseInstruction(Decoder &decoder) {
  const char *begin = std::to_address(peek().begin());
  Operand guard = accept("@") ? parseOperand() : Operand();
  std::string_view opcode = next();
  std::vector<Operand> operands;
  if (peek() != ";")
    do
      operands.push_back(parseOperand());
    while (accept(","));
  const char *end = std::to_address(peek().begin());
  code->sources.emplace_back(begin, end);
  line += std::count(std::exchange(lastEnd, end), end, '\n');
  code->lines.push_back(line);
  expect(";");
  if (opcode.starts_with("bra") && !operands.empty())
    branches.emplace_back(code->ops.size(), operands[0].label);
  decoder.decode(opcode, std::move(guard), std::move(operands));
}

/// Up to and including the closing brace.
void Parser::parseBody(Decoder &decoder) {
  while (!accept("}")) {
    if (accept("{")) {
      scopes.emplace_back();
      parseBody(decoder);
      scopes.pop_back();
    } else if (accept(".reg")) {
      parseRegisters(decoder);
    } else if (accept(".shared")) {
      Variable variable = parseVariable();
      sharedVariables[variable.name] = variable;
      expect(";");
    } else if (accept(".local")) {
      Variable variable = parseVariable();
      code->localBytes = alignUp(code->localBytes, variable.alignment);
      scopes.back()[variable.name].value = code->localBytes;
      code->localBytes += variable.sizeBytes;
      expect(";");
    } else if (accept(".pragma")) {
      next();
      expect(";");
    } else if (peek(1) == ":") {
      labels[next()] = code->ops.size();
      next();
    } else {
      parseInstruction(decoder);
    }
  }
}

/// The only function that a kernel may call is one that the driver supplies.
void Parser::parseDeclaration() {
  expect(kSetConditional);
  expect("(");
  for (uint32_t sizeBytes : {8, 4}) {
    expect(".param");
    if (parseVariable().sizeBytes != sizeBytes)
      violation(kSetConditional, " is declared with other parameters");
    expect(sizeBytes == 8 ? "," : ")");
  }
  expect(";");
  scopes[0][std::string(kSetConditional)].isFunction = true;
}

void Parser::parseKernel() {
  Kernel kernel{.name = std::string(next())};
  auto owned = std::make_shared<Code>();
  kernel.code = owned;
  code = owned.get();
  scopes.emplace_back();
  expect("(");
  while (accept(".param")) {
    Variable parameter = parseVariable();
    uint32_t offset = alignUp(kernel.parameterBytes, parameter.alignment);
    kernel.parameters.emplace_back(offset, parameter.sizeBytes);
    kernel.parameterBytes = offset + parameter.sizeBytes;
    scopes.back()[parameter.name].value = offset;
    accept(",");
  }
  expect(")");
  while (!accept("{")) {
    bool isBound = accept(".maxntid");
    if (!isBound)
      expect(".minnctapersm");
    uint32_t product = parseNumber();
    while (accept(","))
      product *= parseNumber();
    kernel.maxThreads = isBound ? product : kernel.maxThreads;
  }
  Decoder decoder(*code);
  parseBody(decoder);
  scopes.pop_back();
  code->sources.emplace_back("the end of the kernel");
  decoder.decode("exit", {}, {});

  for (auto [op, label] : std::exchange(branches, {})) {
    if (!labels.contains(label))
      violation("kernel '", kernel.name, "' has no label '", label, "'");
    code->ops[op].value = labels[label];
  }
  labels.clear();
  for (auto [offset, sizeBytes] : code->sharedVariables)
    kernel.staticSharedBytes += sizeBytes;
  program.kernels[kernel.name] = kernel;
}

Program Parser::parse() {
  for (auto [name, first] : {std::pair("%tid.", kThreadId),
                             {"%ntid.", kBlockSize},
                             {"%ctaid.", kBlockId},
                             {"%nctaid.", kGridSize}})
    for (Reg axis = 0; axis < 3; ++axis)
      scopes[0][std::string(name) + "xyz"[axis]] = {first + axis, 32};
  scopes[0]["%laneid"] = {kLaneId, 32};

  expect(".version");
  std::string version(next());
  std::erase(version, '.');
  program.version = std::stoi(version);
  expect(".target");
  program.architecture = std::stoi(std::string(next().substr(3)));
  expect(".address_size");
  expect("64");
  while (!peek().empty()) {
    if (accept(".visible") || accept(".extern") || accept(".weak"))
      continue;
    if (accept(".global") || accept(".const")) {
      parseGlobal();
    } else if (accept(".shared")) {
      Variable variable = parseVariable();
      sharedVariables[variable.name] = variable;
      expect(";");
    } else if (accept(".func")) {
      parseDeclaration();
    } else {
      expect(".entry");
      parseKernel();
    }
  }
  return std::move(program);
}

} // namespace

Program parseProgram(std::string_view text, int device) {
  return Parser(text, device).parse();
}

} // namespace weir::emulator
