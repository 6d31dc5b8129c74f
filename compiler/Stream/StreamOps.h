//===- StreamOps.h - Asynchronous partitions and what joins them ----------===//

#pragma once

#include "compiler/Fusion/FusionOps.h"

#include "compiler/Stream/StreamDialect.h.inc"
#define GET_OP_CLASSES
#include "compiler/Stream/StreamOps.h.inc"
