//===- Quantization.cpp - Weights that `--quantize` rounds ----------------===//

#include "compiler/Dialects/Weir/Quantization.h"

#include "mlir/IR/Builders.h"

namespace weir {

static constexpr StringLiteral kQuantizationAttr = "weir.quantization";

std::optional<Quantization> Quantization::of(WeightOp weight) {
  auto fields = weight->getAttrOfType<DictionaryAttr>(kQuantizationAttr);
  if (!fields)
    return std::nullopt;
  auto getNumber = [&](StringRef name) -> uint32_t {
    return fields.getAs<IntegerAttr>(name).getInt();
  };
  auto getType = [&](StringRef name) {
    return fields.getAs<TypeAttr>(name).getValue();
  };
  return Quantization{
      fields.getAs<StringAttr>("key").str(),
      cast<RankedTensorType>(getType("type")),
      {getNumber("axis"), getNumber("bits"),
       getType("scale").isF16() ? io::ElementType::F16 : io::ElementType::BF16},
      fields.getAs<BoolAttr>("rounds_activations").getValue()};
}

void Quantization::attachTo(WeightOp weight) const {
  Builder b(weight);
  Type scale =
      format.scale == io::ElementType::F16 ? b.getF16Type() : b.getBF16Type();
  weight->setAttr(
      kQuantizationAttr,
      b.getDictionaryAttr(
          {{"key", b.getStringAttr(key)},
           {"type", TypeAttr::get(type)},
           {"axis", b.getI64IntegerAttr(format.axis)},
           {"bits", b.getI64IntegerAttr(format.bits)},
           {"scale", TypeAttr::get(scale)},
           {"rounds_activations", b.getBoolAttr(roundsActivations)}}));
}

std::optional<io::BlockFormat>
Quantization::findStored(const io::Checkpoint &checkpoint, StringRef key) {
  std::string prefix = key.str() + ":int";
  for (auto entry = checkpoint.tensors.lower_bound(prefix);
       entry != checkpoint.tensors.end() && entry->first.starts_with(prefix);
       ++entry) {
    StringRef rest = StringRef(entry->first).drop_front(prefix.size());
    const io::TensorType &type = entry->second.type;
    io::BlockFormat format{.scale = type.element == io::ElementType::BF16
                                        ? type.element
                                        : io::ElementType::F16};
    if (!rest.consumeInteger(10, format.bits) && rest.consume_front(":") &&
        !rest.consumeInteger(10, format.axis) && rest == ":scales" &&
        (format.bits == 4 || format.bits == 8))
      return format;
  }
  return std::nullopt;
}

static io::WantedWeight getPart(const Quantization &whole, StringRef name,
                                io::ElementType element, int64_t covered) {
  uint32_t axis = whole.format.axis;
  std::vector<int64_t> shape = whole.type.getShape().vec();
  shape[axis] = llvm::divideCeilSigned(shape[axis], covered);
  return {concat(whole.key, ":", whole.getName(), ":", axis, ":", name.str()),
          {element, std::move(shape)}};
}

io::WantedWeight Quantization::getWords() const {
  return getPart(*this, "words", io::ElementType::U32, 32 / format.bits);
}

io::WantedWeight Quantization::getScales() const {
  return getPart(*this, "scales", format.scale, io::kQuantizedBlock);
}

std::vector<io::WantedWeight>
BoundWeights::Weight::getStored(const std::string &key) const {
  if (isStoredNarrow)
    return {quantization->getWords(), quantization->getScales()};
  return {{key, type}};
}

} // namespace weir
