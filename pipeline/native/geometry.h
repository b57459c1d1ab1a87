// The two ways in which codes score a row. nearproof/index/geometry.py has their other half.
//
// Under the dot product, a query is scaled to the length `radius`, and what the search calls its
// squared distance to a row x is 2 radius^2 - 2 q.x.
//
// "distance": a score estimates |x|^2 - 2 q.x, with q and x centred. Under the dot product, rows
// get one more coordinate, which gives them all the length `radius`. Then it is a true L2 distance
// less |q|^2, and its estimate errs less the nearer the row is.
//
// "product": a score estimates -2 q.x, with only x centred. It is for rows of uneven length, whose
// further coordinate would vary so widely that rounding it would drown the product.
#pragma once

#include <string_view>

#include "queries.h"
#include "shortlists.h"

namespace nearproof {

class Geometry {
 public:
  // Completes a row whose squared length is `missing` short of the radius's.
  virtual void lift(float* values, int dim, float missing) const = 0;

  // What the residual `scale * levels` adds to its centroid's score, per unit of `scale`.
  virtual float residual_bias(const Kernel& kernel, const float* centroid, const float* levels,
                              float scale, int dim) const = 0;

  // Codes a query, and may change `values`. A score plus `squared_norm` is a squared distance.
  virtual Quantized code_query(const Model& model, float* values, int8_t* code) const = 0;

  // The squared distance that the errors of a query's scores are in proportion to.
  virtual float error_scale(const Model& model, const Queries::Query& query,
                            uint32_t nearest_list) const = 0;

  // What a query has found in its nearest list.
  struct Found {
    Shortlists& shortlists;
    size_t slot;
    int k;
  };

  // Writes those of a query's further lists that may hold a neighbour, and returns their number.
  // The scores include the lists' biases.
  virtual int keep_promising(const Model& model, const Plan& plan, const Queries::Query& query,
                             Found found, Candidates lists, Candidates kept) const = 0;
};

const Geometry& find_geometry(std::string_view name);

}  // namespace nearproof
