#pragma once

#include <cstdint>
#include <vector>

#include "stepform/chunker.hpp"
#include "stepform/context.hpp"
#include "stepform/export.hpp"
#include "stepform/gather_chunks.hpp"
#include "stepform/view.hpp"

namespace stepform {

/// A chunker, and how many of a batch's chunks it cuts.
struct MixedSource {
  const Chunker* chunker = nullptr;
  std::int64_t count = 0;
};

/// Cuts one batch from several chunkers, which must agree in their outputs' shapes and dtype.
///
/// `frames` has the first source's frames, then the second's, and so on. The chunk at `frames[i]`
/// goes to row `rows[i]` of `out`. Both are dense int64 `[B]`, and `rows` names each row once. The
/// CPU checks that; a GPU passes over a row that is out of range.
///
/// On a GPU it takes scratch of the outputs' size, and a launch for each source and each output.
STEPFORM_API void mix_chunks(const std::vector<MixedSource>& sources, const ConstView& frames,
                             const ConstView& rows, const Chunks& out, const Context& context = {});

}  // namespace stepform
