//===- Memory.cpp - Loads and stores, and all that they are checked for ---===//
// Every access must be in bounds and aligned to its whole size. Shared memory
// must also be free of races: between two barriers, no thread may use a byte
// that another one writes.

#include "tests/cuda/ptx/Counters.h"
#include "tests/cuda/ptx/Decoder.h"

#include <algorithm>
#include <mutex>

namespace weir::emulator {
namespace {

/// One allocation, whose index is in the upper bits of its addresses.
struct Region {
  std::byte *bytes;
  uint64_t sizeBytes;
  int device;
};

constexpr uint64_t kRegionCount = uint64_t{1} << 20U;
constexpr uint64_t kFirstOffset = 256;

std::array<Region, kRegionCount> regions;
std::mutex regionMutex;
/// The index is allocated round-robin, so that a freed address stays invalid
/// for long.
uint64_t lastRegion = kLocalRegion;

Region &regionOf(uint64_t address) {
  return regions[(address >> kRegionShift) % kRegionCount];
}

std::byte *tryToLocate(uint64_t address, uint64_t sizeBytes, uint32_t devices) {
  const Region &region = regionOf(address);
  uint64_t offset = address % (uint64_t{1} << kRegionShift) - kFirstOffset;
  bool isInside = offset < region.sizeBytes &&
                  sizeBytes <= region.sizeBytes - offset &&
                  address >> kRegionShift < kRegionCount;
  return isInside && (devices >> region.device & 1U) ? region.bytes + offset
                                                     : nullptr;
}

std::string describeMiss(uint64_t address, uint64_t sizeBytes) {
  const Region &region = regionOf(address);
  if (!region.bytes)
    return "an access to memory that is not allocated";
  if (tryToLocate(address, sizeBytes, kAllLanes))
    return "an access to the memory of device " +
           std::to_string(region.device) + " without peer access";
  auto offset = static_cast<int64_t>(address % (uint64_t{1} << kRegionShift) -
                                     kFirstOffset);
  return "an out-of-bounds access of " + std::to_string(sizeBytes) +
         " bytes at offset " + std::to_string(offset) + " of " +
         std::to_string(region.sizeBytes);
}

enum Space : uint8_t { Generic, Global, Shared, Local };

template <size_t Bytes>
void checkAligned(const Warp &warp, const Op &op, int lane, uint64_t address) {
  if (address % Bytes != 0)
    violation("a misaligned access of ", Bytes, " bytes",
              warp.describe(op, lane));
}

std::byte *reachGlobal(const Warp &warp, const Op &op, int lane,
                       uint64_t address, uint64_t sizeBytes) {
  std::byte *bytes =
      tryToLocate(address, sizeBytes, warp.launch->reachableDevices);
  if (!bytes)
    violation(describeMiss(address, sizeBytes), warp.describe(op, lane));
  if (Counters *counters = warp.launch->counters) [[unlikely]]
    counters->addGlobal(address, sizeBytes, regionOf(address).sizeBytes);
  return bytes;
}

void countShared(const Warp &warp, int lane, uint32_t offset,
                 uint32_t sizeBytes, bool isPlainLoad = false) {
  if (Counters *counters = warp.launch->counters) [[unlikely]]
    counters->addShared(lane, offset, sizeBytes, isPlainLoad);
}

/// `written` is null for a read. Threads may all write the same value.
template <size_t Bytes>
std::byte *reachShared(Warp &warp, const Op &op, int lane, uint32_t offset,
                       const void *written) {
  using Tag = SharedMemory::Tag;
  SharedMemory &memory = *warp.shared;
  if (uint64_t{offset} + Bytes > memory.bytes.size())
    violation("an out-of-bounds access to shared memory",
              warp.describe(op, lane));
  Tag self = 1 + warp.firstThread + (warp.isOneThread ? 0 : lane);
  std::array<Tag, Bytes> writers, readers;
  std::memcpy(writers.data(), &memory.writers[offset], sizeof(writers));
  std::memcpy(readers.data(), &memory.readers[offset], sizeof(readers));
  Tag otherWriter = 0, otherReader = 0;
  for (size_t i = 0; i < Bytes; ++i) {
    otherWriter |= writers[i] == self ? 0 : writers[i];
    otherReader |= readers[i] == self ? 0 : readers[i];
    readers[i] = readers[i] && readers[i] != self ? SharedMemory::kMany : self;
  }
  std::byte *bytes = &memory.bytes[offset];
  if (otherWriter == SharedMemory::kForbidden)
    violation("an out-of-bounds access to shared memory",
              warp.describe(op, lane));
  if (written ? otherReader ||
                    (otherWriter && std::memcmp(bytes, written, Bytes) != 0)
              : otherWriter)
    violation("a race on shared memory", warp.describe(op, lane));
  if (written)
    std::fill_n(&memory.writers[offset], Bytes, self);
  else
    std::memcpy(&memory.readers[offset], readers.data(), sizeof(readers));
  return bytes;
}

template <Space Where, size_t Bytes>
std::byte *reach(Warp &warp, const Op &op, int lane, const Plane *base,
                 const void *written) {
  uint64_t address = Where == Shared || Where == Local
                         ? uint32_t(base->lanes[lane] + op.value)
                         : readLane<uint64_t>(base, lane) + op.value;
  checkAligned<Bytes>(warp, op, lane, address);
  uint64_t region = Where == Generic ? address >> kRegionShift : 0;
  if (Where == Shared || region == kSharedRegion) {
    countShared(warp, lane, address, Bytes, !written);
    return reachShared<Bytes>(warp, op, lane, address, written);
  }
  if (Where != Local && region != kLocalRegion)
    return reachGlobal(warp, op, lane, address, Bytes);
  size_t localBytes = warp.local.size() / kLanes;
  if (uint64_t{uint32_t(address)} + Bytes > localBytes)
    violation("an out-of-bounds access to local memory",
              warp.describe(op, lane));
  return &warp.local[lane * localBytes + uint32_t(address)];
}

/// The address is in `regs[4]`, and the words are in those before.
constexpr size_t kAddressReg = 4;

template <Space Where, size_t Bytes, bool IsStore>
void access(Warp &warp, const Op &op) {
  constexpr size_t kWords = (Bytes + 3) / 4;
  const Plane *base = &warp.file[op.regs[kAddressReg]];
  std::array<Plane *, kWords> planes;
  for (size_t i = 0; i < kWords; ++i)
    planes[i] = &warp.file[op.regs[i]];
  warp.forEachActive([&](int lane) {
    std::array<uint32_t, kWords> words{};
    for (size_t i = 0; IsStore && i < kWords; ++i)
      words[i] = planes[i]->lanes[lane];
    std::byte *bytes = reach<Where, Bytes>(warp, op, lane, base,
                                           IsStore ? words.data() : nullptr);
    if constexpr (IsStore)
      std::memcpy(bytes, words.data(), Bytes);
    else
      std::memcpy(words.data(), bytes, Bytes);
    for (size_t i = 0; !IsStore && i < kWords; ++i)
      planes[i]->lanes[lane] = words[i];
  });
}

template <Space Where, bool IsStore>
constexpr std::array<Handler, 5> kBySize = {
    access<Where, 1, IsStore>, access<Where, 2, IsStore>,
    access<Where, 4, IsStore>, access<Where, 8, IsStore>,
    access<Where, 16, IsStore>};
template <bool IsStore>
constexpr std::array kBySpace = {
    kBySize<Generic, IsStore>, kBySize<Global, IsStore>,
    kBySize<Shared, IsStore>, kBySize<Local, IsStore>};

/// Constants are kept in global memory.
Space takeSpace(Decoder &d) {
  if (d.take("global") || d.take("const"))
    return Global;
  if (d.take("shared") || d.take("shared::cta"))
    return Shared;
  return d.take("local") ? Local : Generic;
}

Reg baseOf(Decoder &d, const Operand &address, Space space) {
  if (!address.label.empty() ||
      (address.reg && space < Shared && address.bits != 64))
    d.refuse();
  return address.reg ? address.reg : d.constant(0);
}

void decodeParameter(Decoder &d) {
  Type type = d.takeType();
  const Operand &address = d.operand(1);
  Handler load = [](Warp &warp, const Op &op) {
    const std::vector<std::byte> &bytes = warp.launch->parameters;
    auto read = [&](int lane, uint32_t offset) {
      if (offset >= bytes.size())
        violation("an out-of-bounds parameter", warp.describe(op, lane));
      uint32_t word = 0;
      std::memcpy(&word, &bytes[offset],
                  std::min(sizeof(word), bytes.size() - offset));
      return word;
    };
    Plane plane;
    plane.lanes.fill(op.regs[1] ? 0 : read(0, op.value));
    if (op.regs[1])
      warp.forEachActive([&](int lane) {
        plane.lanes[lane] =
            read(lane, warp.file[op.regs[1]].lanes[lane] + op.value);
      });
    warp.write(op.regs[0], plane);
  };
  // The low word comes last, since it may take the place of the address.
  Reg reg = d.out(type);
  for (Reg word = type.isWide() + 1; word-- > 0;)
    d.emit(load, {reg + word, address.reg}, address.value + 4 * word);
  d.assign(d.operand(0), d.extract(reg, type), type);
}

void decodeAccess(Decoder &d, bool isStore) {
  Space space = takeSpace(d);
  d.take("volatile");
  if (!isStore && space == Global)
    d.take("nc");
  size_t count = 1U << (d.takeOneOf({"v2", "v4"}) + 1);
  Type type = d.takeType();
  type.kind = type.isFloat() ? Type::Unsigned : type.kind;
  const Operand &data = d.operand(isStore), &address = d.operand(!isStore);
  std::span<const Operand> items(&data, 1);
  items = data.items.empty() ? items : data.items;
  size_t bytes = count * type.bits / 8;
  if (items.size() != count || bytes > 16)
    d.refuse();

  // Narrow elements pass through whole words.
  size_t perWord = std::clamp<size_t>(32 / type.bits, 1, count);
  std::vector<Reg> words;
  for (size_t first = 0; first < count; first += perWord) {
    std::vector<Reg> parts;
    for (const Operand &item : items.subspan(first, perWord))
      parts.push_back(isStore ? d.in(item, {Type::Float, type.bits})
                              : d.out(item, type));
    words.push_back(isStore       ? d.pack(parts, type.bits)
                    : perWord > 1 ? d.temporary()
                                  : parts[0]);
    if (type.isWide())
      words.push_back(words.back() + 1);
  }
  auto &handlers = isStore ? kBySpace<true> : kBySpace<false>;
  Reg base = baseOf(d, address, space);
  Op &op = d.emit(handlers[space][std::countr_zero(bytes)], {}, address.value);
  std::ranges::copy(words, op.regs.begin());
  op.regs[kAddressReg] = base;
  for (size_t i = 0; !isStore && !type.isWide() && i < count; ++i) {
    Reg value = words[i / perWord];
    if (perWord > 1 || type.isSigned())
      value = d.extract(value, type, i % perWord * type.bits);
    d.assign(items[i], value, type);
  }
}

void decodeAddressConversion(Decoder &d) {
  bool fromGeneric = d.take("to");
  Space space = takeSpace(d);
  if (!d.takeType().isWide())
    d.refuse();
  Reg to = d.out(kU64), from = d.in(1, kU64);
  uint64_t region = space == Shared ? kSharedRegion : kLocalRegion;
  d.move(to, from);
  d.move(to + 1, space == Global ? from + 1
                 : fromGeneric   ? d.constant(0)
                                 : d.constant(region << (kRegionShift - 32)));
}

/// The bytes arrive only at the wait, and until then the target is poison.
template <size_t Bytes>
void startCopy(Warp &warp, const Op &op) {
  warp.forEachActive([&](int lane) {
    uint32_t offset = warp.file[op.regs[0]].lanes[lane] + op.value;
    uint64_t source = readLane<uint64_t>(&warp.file[op.regs[1]], lane);
    uint32_t sourceBytes = warp.file[op.regs[2]].lanes[lane];
    checkAligned<Bytes>(warp, op, lane, offset | source);
    if (sourceBytes > Bytes)
      violation("a source larger than its copy", warp.describe(op, lane));
    AsyncCopy copy{warp.committedGroups[lane], offset, Bytes, {}};
    if (sourceBytes > 0)
      std::memcpy(copy.bytes.data(),
                  reachGlobal(warp, op, lane, source, sourceBytes),
                  sourceBytes);
    countShared(warp, lane, offset, Bytes);
    std::memset(reachShared<Bytes>(warp, op, lane, offset, copy.bytes.data()),
                kPoison, Bytes);
    warp.copies[lane].push_back(copy);
  });
}

void commitCopies(Warp &warp, const Op &) {
  warp.forEachActive([&](int lane) { ++warp.committedGroups[lane]; });
}

/// Completes all but the latest `op.value` groups.
void awaitCopies(Warp &warp, const Op &op) {
  warp.forEachActive([&](int lane) {
    std::erase_if(warp.copies[lane], [&](const AsyncCopy &copy) {
      if (copy.group + op.value >= warp.committedGroups[lane])
        return false;
      for (uint32_t at = 0; at < copy.sizeBytes; at += 4)
        std::memcpy(
            reachShared<4>(warp, op, lane, copy.offset + at, &copy.bytes[at]),
            &copy.bytes[at], 4);
      return true;
    });
  });
}

void decodeAsyncCopy(Decoder &d) {
  if (d.take("commit_group")) {
    d.emit(commitCopies);
  } else if (d.take("wait_group")) {
    d.emit(awaitCopies, {}, d.operand(0).value);
  } else if (d.take("wait_all")) {
    d.emit(commitCopies);
    d.emit(awaitCopies);
  } else {
    int64_t bytes = d.operand(2).value;
    int cache = d.takeOneOf({"ca", "cg"});
    Handler start = bytes == 16                ? startCopy<16>
                    : bytes == 8 && cache == 0 ? startCopy<8>
                    : bytes == 4 && cache == 0 ? startCopy<4>
                                               : nullptr;
    if (!start || !d.take("global") || takeSpace(d) != Shared)
      d.refuse();
    Reg source = d.compute(
        lanewise<uint64_t, uint64_t, uint64_t>(std::plus()),
        {baseOf(d, d.operand(1), Global), d.constant(d.operand(1).value)});
    d.emit(start,
           {baseOf(d, d.operand(0), Shared), source,
            d.in(d.operandCount() > 3 ? 3 : 2, kU32)},
           d.operand(0).value);
  }
}

} // namespace

uint64_t allocateGlobal(int device, uint64_t sizeBytes, bool isPoisoned) {
  auto *bytes =
      sizeBytes < (uint64_t{1} << kRegionShift) - kFirstOffset
          ? static_cast<std::byte *>(isPoisoned ? std::malloc(sizeBytes)
                                                : std::calloc(sizeBytes, 1))
          : nullptr;
  if (!bytes)
    return 0;
  if (isPoisoned)
    std::memset(bytes, kPoison, sizeBytes);
  std::scoped_lock lock(regionMutex);
  do
    lastRegion = std::max((lastRegion + 1) % kRegionCount, kLocalRegion + 1);
  while (regions[lastRegion].bytes);
  regions[lastRegion] = {bytes, sizeBytes, device};
  return lastRegion << kRegionShift | kFirstOffset;
}

int findHolder(uint64_t address) {
  std::scoped_lock lock(regionMutex);
  return tryToLocate(address, 1, kAllLanes) ? regionOf(address).device : -1;
}

uint64_t freeGlobal(int device, uint64_t address) {
  std::scoped_lock lock(regionMutex);
  Region &region = regionOf(address);
  if (locateGlobal(device, address, 1) != region.bytes)
    violation("an address is freed that is not the start of an allocation");
  std::free(region.bytes);
  return std::exchange(region, {}).sizeBytes;
}

std::byte *locateGlobal(int device, uint64_t address, uint64_t sizeBytes) {
  std::byte *bytes = tryToLocate(address, sizeBytes, 1U << device);
  if (!bytes)
    violation(describeMiss(address, sizeBytes), ", from device ", device);
  return bytes;
}

void copyGlobal(int fromDevice, uint64_t from, int toDevice, uint64_t to,
                uint64_t sizeBytes) {
  if (std::max(from, to) - std::min(from, to) < sizeBytes)
    violation("a copy's source and destination overlap");
  std::memcpy(locateGlobal(toDevice, to, sizeBytes),
              locateGlobal(fromDevice, from, sizeBytes), sizeBytes);
}

const std::byte *readSharedRow(Warp &warp, const Op &op, int lane,
                               uint32_t offset) {
  checkAligned<16>(warp, op, lane, offset);
  countShared(warp, lane, offset, 16);
  return reachShared<16>(warp, op, lane, offset, nullptr);
}

std::byte *reachAtomically(Warp &warp, const Op &op, int lane,
                           const Plane *base, size_t sizeBytes, bool isShared) {
  using Tag = SharedMemory::Tag;
  if (!isShared)
    return sizeBytes == 4 ? reach<Global, 4>(warp, op, lane, base, nullptr)
                          : reach<Global, 8>(warp, op, lane, base, nullptr);
  SharedMemory &memory = *warp.shared;
  uint32_t offset = base->lanes[lane] + op.value;
  sizeBytes == 4 ? checkAligned<4>(warp, op, lane, offset)
                 : checkAligned<8>(warp, op, lane, offset);
  countShared(warp, lane, offset, sizeBytes);
  Tag self = 1 + warp.firstThread + (warp.isOneThread ? 0 : lane);
  for (uint64_t at = offset; at < uint64_t{offset} + sizeBytes; ++at) {
    if (at >= memory.bytes.size() ||
        memory.writers[at] == SharedMemory::kForbidden)
      violation("an out-of-bounds access to shared memory",
                warp.describe(op, lane));
    Tag &writer = memory.writers[at], reader = memory.readers[at];
    writer = writer ? writer : SharedMemory::kAtomics;
    if ((writer != self && writer != SharedMemory::kAtomics) ||
        (reader && reader != self))
      violation("a race on shared memory", warp.describe(op, lane));
  }
  return &memory.bytes[offset];
}

bool decodeMemory(Decoder &d) {
  if (d.name() == "ld" && d.take("param"))
    decodeParameter(d);
  else if (d.name() == "ld" || d.name() == "st")
    decodeAccess(d, d.name() == "st");
  else if (d.name() == "cvta")
    decodeAddressConversion(d);
  else if (d.name() == "cp" && d.take("async"))
    decodeAsyncCopy(d);
  else
    return false;
  return true;
}

} // namespace weir::emulator
