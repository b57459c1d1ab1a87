#include "geometry.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace nearproof {
namespace {

template <class IsPromising>
int copy_lists_if(Candidates lists, Candidates kept, IsPromising is_promising) {
  int count = 0;
  for (int at = 0; at < lists.count; ++at) {
    const uint32_t list = kept.ids[count] = lists.ids[at];
    const float score = kept.scores[count] = lists.scores[at];
    count += is_promising(list, score);
  }
  return count;
}

class ByDistance final : public Geometry {
  void lift(float* values, int dim, float missing) const override {
    values[dim] = std::sqrt(std::max(missing, 0.0f));
  }

  float residual_bias(const Kernel& kernel, const float* centroid, const float* levels, float scale,
                      int dim) const override {
    return 2 * dot(kernel, centroid, levels, dim) + scale * dot(kernel, levels, levels, dim);
  }

  Quantized code_query(const Model& model, float* values, int8_t* code) const override {
    return model.projection.centre(*model.kernel, values, code);
  }

  // A query that sits on a centroid still errs by a share of its length.
  float error_scale(const Model&, const Queries::Query& query, uint32_t) const override {
    return std::max(query.centroid_distance, 0.02f * query.squared_norm);
  }

  int keep_promising(const Model&, const Plan& plan, const Queries::Query& query, Found found,
                     Candidates lists, Candidates kept) const override {
    const float kth = found.shortlists.tighten(found.slot), scale = query.distance_scale;
    const float distance = std::max(std::min(kth + query.squared_norm, 2 * scale), 0.1f * scale);
    const float furthest = query.best_route + plan.probe_radius * distance;
    return copy_lists_if(lists, kept, [&](uint32_t, float score) { return score <= furthest; });
  }
};

class ByProduct final : public Geometry {
  void lift(float*, int, float) const override {}

  float residual_bias(const Kernel&, const float*, const float*, float, int) const override {
    return 0;
  }

  Quantized code_query(const Model& model, float* values, int8_t* code) const override {
    const Kernel& kernel = *model.kernel;
    const Projection& onto = model.projection;
    Quantized quantized = kernel.quantize(values, onto.padded_dim, 127, kQueryHalfNorm, code);
    quantized.squared_norm =
        2 * (onto.radius * onto.radius - dot(kernel, values, onto.mean, onto.dim));
    return quantized;
  }

  // An estimate errs in proportion to the residual.
  float error_scale(const Model& model, const Queries::Query&, uint32_t nearest) const override {
    return 2 * model.projection.radius * model.spreads[nearest];
  }

  int keep_promising(const Model& model, const Plan& plan, const Queries::Query&, Found found,
                     Candidates lists, Candidates kept) const override {
    // The pivot allows for rows that are met twice. One list has none, so k of its rows will do.
    const float kth = found.shortlists.tighten(found.slot);
    const float bound = kth < FLT_MAX ? kth : found.shortlists.worst(found.slot, found.k);
    // A list's vectors beat its centroid by a share of its spread at most.
    const float share = 2 * model.projection.radius * plan.probe_radius;
    return copy_lists_if(lists, kept, [&](uint32_t list, float score) {
      return !(score - model.list_bias[list] - share * model.spreads[list] > bound);
    });
  }
};

}  // namespace

const Geometry& find_geometry(std::string_view name) {
  static const ByDistance by_distance;
  static const ByProduct by_product;
  if (name == "product") return by_product;
  return by_distance;
}

}  // namespace nearproof
