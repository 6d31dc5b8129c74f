// Follows the order of the schema: what all targets share, and then each
// target. A range is written as `arena0[offset +size]`.

#include "runtime/collectives/Rounds.h"
#include "runtime/schema/VulkanImage.h"
#include "runtime/tools/weir-inspect/Text.h"
#include "runtime/tools/weir-inspect/Views.h"

#include <array>

namespace weir::inspect {
namespace {

using Indices = flatbuffers::Vector<uint32_t>;

std::string name(const flatbuffers::String *text) {
  return printable(text->string_view());
}

std::string describe(const schema::Range &range) {
  constexpr std::array kSpaces = {"arena", "input", "output", "global"};
  static_assert(kSpaces.size() == static_cast<size_t>(schema::Space::MAX) + 1);
  return concat(kSpaces[static_cast<size_t>(range.space())], range.index(), "[",
                range.offset(), " +", range.size(), "]");
}

std::string describe(const schema::Instruction &instruction) {
  using enum schema::Opcode;
  uint32_t a = instruction.a(), b = instruction.b();
  switch (instruction.opcode()) {
  case Submit:
    return concat("submit partition ", a);
  case Read:
    return concat("r", a, " = read ", b);
  case Set:
    return concat("r", a, " = ", instruction.value());
  case SetSize:
    return concat("r", a, " = s", b, ", at most ", instruction.value());
  case Add:
    return concat("r", a, " += ", instruction.value());
  case Jump:
    return concat("jump ", b);
  case JumpIfEqual:
    return concat("jump ", b, " if r", a, " == ", instruction.value());
  case Return:
    break;
  }
  return "return";
}

std::string describe(const schema::Size &size) {
  if (size.op() == schema::SizeOp::Constant)
    return concat(size.value());
  if (size.op() == schema::SizeOp::Axis)
    return concat("axis ", size.b(), " of input", size.a());
  constexpr std::array kOps = {"",       "",    "add", "multiply",
                               "divide", "min", "max"};
  static_assert(kOps.size() == static_cast<size_t>(schema::SizeOp::MAX) + 1);
  return concat(kOps[static_cast<size_t>(size.op())], " s", size.a(), ", s",
                size.b());
}

/// As in `, waits [0, 2]`; nothing if there are no indices.
std::string clause(std::string_view title, const Indices &indices) {
  return indices.size() ? concat(", ", title, " [", join(indices), "]") : "";
}

class Disassembler {
public:
  explicit Disassembler(const vm::Module &file)
      : file(file), module(file.metadata()) {}

  std::string print() {
    forEach(*module.weights(), [&](auto &weight, uint32_t index) {
      line(0, "weight ", index, " ", name(weight.key()), ": ",
           io::TensorType::from(*weight.type()).str());
    });
    for (const schema::Function *function : *module.functions())
      printFunction(*function);
    for (const schema::Target *target : *module.targets())
      printTarget(*target);
    return std::move(text);
  }

private:
  template <typename Items, typename Function>
  static void forEach(const Items &items, Function visit) {
    for (uint32_t index = 0; index < items.size(); ++index)
      visit(*items.Get(index), index);
  }

  template <typename... Parts>
  void line(size_t depth, const Parts &...parts) {
    text += concat(std::string(2 * depth, ' '), parts..., "\n");
  }

  std::string comment(uint32_t location) const {
    std::string place = name(module.locations()->Get(location));
    return place.empty() ? place : "  // " + place;
  }

  void printPartition(const schema::Partition &partition, uint32_t index) {
    line(1, "partition ", index, ": device ", partition.device(),
         partition.queue() == schema::Queue::Transfer ? ", transfer queue" : "",
         clause("waits", *partition.waits()),
         clause("extra waits", *partition.extra_waits()),
         clause("inputs", *partition.inputs()));
    for (const schema::Step *step : *partition.steps()) {
      int32_t size = vm::findLiveBytes(*step);
      std::string live = size < 0 ? "" : concat(", s", size, " bytes live");
      if (const schema::Collective *collective = step->collective())
        line(2, collectives::getName(collective->kind()), " ",
             describe(*collective->source()), " -> ",
             describe(*collective->destination()), " among ",
             collective->group_size(), " of [",
             join(vm::getDeviceList(module, collective->devices())), "]", live,
             comment(collective->location()));
      else if (const schema::Transfer *transfer = step->transfer())
        line(2, "transfer ", describe(*transfer->source()), " on device ",
             transfer->from(), " -> ", describe(*transfer->destination()),
             " on device ", transfer->to(), live,
             comment(transfer->location()));
      else
        line(2, "segment ", step->segment());
    }
  }

  void printSizes(const schema::Function &function) {
    if (!function.sizes())
      return;
    forEach(*function.sizes(), [&](auto &size, uint32_t index) {
      line(1, "s", index, " = ", describe(size));
    });
    if (function.dimensions())
      for (const schema::Dimension *each : *function.dimensions())
        line(1, "dimension ", name(each->name()), ": s", each->size(), " in ",
             vm::describeRange(*each), ", slot ", each->slot());
    if (function.constraints())
      for (const schema::Constraint *each : *function.constraints())
        line(1, "constraint s", each->size(), "  // ", name(each->text()));
    auto printExtents = [&](const char *kind, const auto &ports) {
      forEach(ports, [&](auto &port, uint32_t index) {
        if (port.extents())
          for (const schema::Extent *each : *port.extents())
            line(1, "axis ", each->axis(), " of ", kind, index, ": s",
                 each->size(), " in ", each->min(), "..", each->max(), "  // ",
                 name(each->formula()));
      });
    };
    printExtents("input", *function.inputs());
    printExtents("output", *function.outputs());
  }

  void printFunction(const schema::Function &function) {
    line(0, "function ", name(function.name()));
    printSizes(function);
    forEach(*function.code(), [&](auto &instruction, uint32_t pc) {
      line(1, pc, ": ", describe(instruction));
    });
    forEach(*function.partitions(), [&](auto &partition, uint32_t index) {
      printPartition(partition, index);
    });
    forEach(*function.reads(), [&](auto &read, uint32_t index) {
      line(1, "read ", index, ": ", describe(*read.range()), " on device ",
           read.device(), clause("waits", *read.waits()));
    });
    forEach(*function.outputs(), [&](auto &output, uint32_t index) {
      line(1, "output ", index, ": device ", output.device(),
           output.donor() < 0 ? "" : concat(", in input", output.donor()),
           clause("waits", *output.waits()));
    });
  }

  void printCommands(const schema::CommandList &list,
                     const schema::Target &target, size_t depth) {
    for (const schema::Command *command : *list.commands()) {
      if (command->kind() == schema::CommandKind::Barrier) {
        line(depth, "barrier");
        continue;
      }
      std::string operation = "copy";
      size_t resultCount = 1;
      if (command->kind() == schema::CommandKind::Dispatch) {
        const schema::Kernel &kernel =
            *target.kernels()->Get(command->kernel());
        operation = "dispatch " + name(kernel.name());
        resultCount = kernel.result_count();
      }
      std::vector<std::string> operands, results;
      if (const auto *ranges = command->ranges())
        forEach(*ranges, [&](auto &range, uint32_t index) {
          (index + resultCount < ranges->size() ? operands : results)
              .push_back(describe(range));
        });
      line(depth, operation, "(", join(operands), ") -> ", join(results),
           comment(command->location()));
    }
  }

  void printGlobal(const schema::Target &target, uint32_t index) {
    const schema::Initializer &initializer = *target.initializers()->Get(index);
    std::vector<std::string> sources;
    for (const schema::Source *source : *initializer.sources())
      sources.push_back(
          source->weight() >= 0
              ? concat("weight ", source->weight())
              : concat("a constant of ", source->constant()->size(), " bytes"));
    if (module.globals()->Get(index)->holds_sizes())
      sources = {"the sizes of each call"};
    line(1, "global ", index, ": ", initializer.size_bytes(),
         " bytes on device ", module.globals()->Get(index)->device(),
         sources.empty() ? "" : ", from ", join(sources));
    if (vm::hasCommands(initializer))
      printCommands(*initializer.commands(), target, 2);
  }

  void printVariants(const schema::Target &target) {
    uint32_t count = target.kernels()->size();
    for (uint32_t i = 0; i < count; ++i)
      for (const schema::VulkanShader &shader :
           schema::readVulkanShaders(file.blob(*target.image()), count, i))
        if (!shader.variant.empty())
          line(1, "variant ", shader.variant, " of ",
               name(target.kernels()->Get(i)->name()), ": grid [",
               shader.workgroups, ", 1, 1], requires [",
               printable(join(shader.requirements)), "]");
  }

  void printTarget(const schema::Target &target) {
    line(0, "target ", name(target.name()), ": ", target.image()->size(),
         " bytes of code");
    std::vector<std::string> requirements;
    for (const flatbuffers::String *requirement : *target.requirements())
      requirements.push_back(name(requirement));
    line(1, "requires [", join(requirements), "]");
    for (const schema::Kernel *kernel : *target.kernels())
      line(1, "kernel ", name(kernel->name()), ": grid [",
           join(*kernel->grid()), "], ", kernel->scratch_bytes(),
           " bytes of scratch",
           kernel->workgroup_size() > 0
               ? concat(", workgroups of ", kernel->workgroup_size())
               : "",
           kernel->work()
               ? concat("; ", kernel->work()->operations(), " operations on ",
                        kernel->work()->bytes(), " bytes")
               : "");
    if (target.name()->string_view() == "vulkan")
      printVariants(target);
    for (uint32_t index = 0; index < module.globals()->size(); ++index)
      printGlobal(target, index);
    forEach(*target.functions(), [&](auto &code, uint32_t function) {
      line(1, "function ", name(module.functions()->Get(function)->name()),
           ": arenas of [", join(*code.arena_bytes()), "] bytes");
      forEach(*code.segments(), [&](auto &segment, uint32_t index) {
        line(2, "segment ", index);
        printCommands(segment, target, 3);
      });
    });
  }

  const vm::Module &file;
  const schema::Module &module;
  std::string text;
};

} // namespace

std::string disassemble(const vm::Module &module) {
  return Disassembler(module).print();
}

} // namespace weir::inspect
