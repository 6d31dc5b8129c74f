//===- StreamOps.h - Asynchronous partitions and what joins them ----------===//

#pragma once

#include "compiler/Dialects/Fusion/FusionOps.h"

#include "compiler/Dialects/Stream/StreamDialect.h.inc"
#define GET_OP_CLASSES
#include "compiler/Dialects/Stream/StreamOps.h.inc"
