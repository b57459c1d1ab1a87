// Exact search by 1 - dot. Each query keeps its k nearest so far, in order.
#include <float.h>
#include <stdint.h>

void scan(const float *base, int64_t rows, const float *queries, int64_t count, int64_t dim,
          int64_t k, float *distances, int64_t *ids) {
#pragma omp parallel for
  for (int64_t q = 0; q < count; q++) {
    float *nearest = distances + q * k;
    int64_t *found = ids + q * k;
    for (int64_t i = 0; i < k; i++) nearest[i] = FLT_MAX, found[i] = -1;
    for (int64_t row = 0; row < rows; row++) {
      float dot = 0;
#pragma omp simd reduction(+ : dot)
      for (int64_t d = 0; d < dim; d++) dot += base[row * dim + d] * queries[q * dim + d];
      int64_t place = k - 1;
      if (1 - dot >= nearest[place]) continue;
      for (; place > 0 && nearest[place - 1] > 1 - dot; place--)
        nearest[place] = nearest[place - 1], found[place] = found[place - 1];
      nearest[place] = 1 - dot, found[place] = row;
    }
  }
}
