// A few rows times a large weight. A BLAS copies the weight into its own layout on every call,
// which here costs as much as the arithmetic. This transposes the rows and reads the weight in
// place.
#pragma once

#include "../product.h"
#include "groups.h"

namespace informer::cpu {
namespace {

// Threads divide the outputs in runs of kOutputRun, and take them kOutputs at a time: whole patches
// that are also whole vectors.
constexpr int kOutputRun = 16, kOutputs = 48;
constexpr int kThinDepth = 512, kThinPrefetchPeriod = 16;

// C = A B, a patch's rows of A at a time, so that they stay in the first-level cache.
void multiply_by_rows(View c, Factor a, View b, Shape shape, Lookahead& ahead) {
  for (int d = 0; d < shape.depth; d += kThinDepth) {
    for (int row = 0; row < shape.rows; row += kPatchRows) {
      for (int column = 0; column < shape.columns; column += kPatchVectors * kLanes) {
        const View patch = c.from(row).from_column(column);
        with_constant<kPatchVectors>(ceil_div(shape.columns - column, kLanes), [&](auto vectors) {
          multiply_panel<vectors>(patch, d ? patch : kNothing, a.from(row, d),
                                  b.from(d).from_column(column), min(kPatchRows, shape.rows - row),
                                  min(kThinDepth, shape.depth - d), ahead);
        });
      }
    }
  }
}

// The same memory in short rows, which spread their prefetches evenly.
inline Rows in_short_rows(Rows dense) {
  const int count = int64_t{dense.count} * dense.width / kBlock;
  return rows_of({dense.data, count, kBlock, dense.dtype}, 0, count);
}

// out = x weight^T + bias. `bias` may be absent.
void thin_product(const Threads& threads, Array out, Array x, Array weight, Array bias) {
  require(x.data && x.rows <= 1 << 20 && has_shape(out, x.rows, out.width));
  require(has_shape(weight, out.width, x.width) && (!bias.data || is_row_of(bias, out)));
  const Input biases(bias);
  const Span rows{0, int(x.rows)};
  const int64_t depth = whole_vectors(x.width), runs = ceil_div(out.width, kOutputRun);
  run_ranges(threads, runs, kOutputs / kOutputRun, [&](int begin, int end) {
    const Matrix x_transposed(ceil_div(rows.end, kBlock) * depth, kBlock);
    const Matrix sums(kOutputs, kBlock), results(kBlock, kBlock);
    const auto transposed_from = [&](int row) { return x_transposed.from(row / kBlock * depth); };
    for (int row = 0; row < rows.end; row += kBlock) {
      load_transposed(transposed_from(row), rows_of(x, row, rows.cut(row).size()));
    }
    Lookahead ahead(kThinPrefetchPeriod);
    const Span own{begin * kOutputRun, min(end * kOutputRun, out.width)};
    for (int first = own.begin; first < own.end; first += kOutputs) {
      const Span outputs = own.cut(first, kOutputs), next = own.cut(outputs.end, kOutputs);
      const Input weights(rows_of(weight, first, outputs.size()));
      ahead.request(in_short_rows(rows_of(weight, next.begin, next.size())));
      for (int row = 0; row < rows.end; row += kBlock) {
        const int count = rows.cut(row).size();
        multiply_by_rows(sums, weights, transposed_from(row), {outputs.size(), count, x.width},
                         ahead);
        const Array summed{reinterpret_cast<char*>(sums.data), kOutputs, kBlock, DType::kFloat32};
        load_transposed(results, columns_of(rows_of(summed, 0, outputs.size()), {0, count}));
        for (int r = 0; bias.data && r < count; ++r) {
          add_row(results[r], biases.data + first, 1, whole_vectors(outputs.size()));
        }
        store_rows(columns_of(rows_of(out, row, count), outputs), results);
      }
    }
  });
}

}  // namespace
}  // namespace informer::cpu
