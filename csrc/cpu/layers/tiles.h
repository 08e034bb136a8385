// The changes of basis around Winograd's convolution. A tile is kTile rows of a sequence, and
// becomes one row in each of kPoints planes: [kPoints, sequences, tiles, width].
#pragma once

#include "groups.h"

namespace informer::cpu {
namespace {

constexpr int kTile = 4, kPoints = kTile + 2;

// to = start + the sum of factors[i] * from[i], where `start` may be null.
template <int kCount>
void combine(Rows to, const float* start, const float* factors, const Input (&from)[kCount]) {
  const Output out(to);
  const float* rows[kCount];
  Vec splats[kCount];
  for (int i = 0; i < kCount; ++i) rows[i] = from[i].data, splats[i] = splat(factors[i]);
  for (int c = 0; c < to.width; c += kLanes) {
    Vec sum = start ? vec(start + c) : Vec{};
    INFORMER_UNROLL
    for (int i = 0; i < kCount; ++i) sum += splats[i] * vec(rows[i] + c);
    vec(out.data + c) = sum;
  }
}

// Calls `body(tile's index in a plane, its sequence's first row, its position in that sequence)`.
template <typename Body>
void each_tile(const Threads& threads, Array planes, Array x, int length, Body body) {
  require(x.data && length > 0 && x.rows % length == 0);
  const int64_t sequences = x.rows / length, tiles = ceil_div(length, kTile);
  require(has_shape(planes, kPoints * sequences * tiles, x.width));
  each_group(threads, sequences, tiles, kTile * x.width, [&](Group group) {
    for (int t = 0; t < group.count; ++t) {
      body(group.first + t, group.sequence * length, (group.span.begin + t) * kTile);
    }
  });
}

// planes = basis [kPoints, kPoints] times each tile's rows and the row on either side, wrapping
// around the sequence. A basis [kPoints, kTile] takes the tile alone, with zeros past the end.
void to_tiles(const Threads& threads, Array planes, Array x, Array basis, int length) {
  require(has_shape(basis, kPoints, kPoints) || has_shape(basis, kPoints, kTile));
  const Input factors(basis);
  const int64_t plane = planes.rows / kPoints;
  each_tile(threads, planes, x, length, [&](int64_t tile, int64_t start, int position) {
    const auto row = [&](int i) {
      return Input(rows_of(x, start + (int64_t{position} + length + i) % length, 1));
    };
    const auto to = [&](int point) { return rows_of(planes, point * plane + tile, 1); };
    if (basis.width == kPoints) {
      const Input from[] = {row(-1), row(0), row(1), row(2), row(3), row(4)};
      for (int point = 0; point < kPoints; ++point)
        combine(to(point), nullptr, factors[point], from);
      return;
    }
    const Input from[] = {row(0), row(1), row(2), row(3)};
    for (int point = 0; point < kPoints; ++point) {
      float within[kTile];
      for (int i = 0; i < kTile; ++i) within[i] = position + i < length ? factors[point][i] : 0;
      combine(to(point), nullptr, within, from);
    }
  });
}

// Each tile of `out` = bias + basis [kTile, kPoints] times its rows of the planes. `bias` may be
// absent.
void from_tiles(const Threads& threads, Array out, Array planes, Array basis, Array bias,
                int length) {
  require(has_shape(basis, kTile, kPoints) && (!bias.data || is_row_of(bias, out)));
  const Input factors(basis), biases(bias);
  const int64_t plane = planes.rows / kPoints;
  each_tile(threads, planes, out, length, [&](int64_t tile, int64_t start, int position) {
    const auto row = [&](int point) { return Input(rows_of(planes, point * plane + tile, 1)); };
    const Input from[] = {row(0), row(1), row(2), row(3), row(4), row(5)};
    for (int i = 0; i < min(kTile, length - position); ++i) {
      combine(rows_of(out, start + position + i, 1), biases.data, factors[i], from);
    }
  });
}

}  // namespace
}  // namespace informer::cpu
