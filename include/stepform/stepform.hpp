#pragma once

// The whole C++ API.
#include "stepform/affine.hpp"
#include "stepform/array.hpp"
#include "stepform/chunker.hpp"
#include "stepform/context.hpp"
#include "stepform/delta.hpp"
#include "stepform/episodes.hpp"
#include "stepform/error.hpp"
#include "stepform/gather_chunks.hpp"
#include "stepform/hold_last.hpp"
#include "stepform/norm_stats.hpp"
#include "stepform/normalizer.hpp"
#include "stepform/reader.hpp"
#include "stepform/rotation.hpp"
#include "stepform/stats.hpp"
#include "stepform/table.hpp"
#include "stepform/view.hpp"
