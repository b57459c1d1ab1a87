// A search among the rows that have a query's tags.
//
// Queries with the same tags share their matches. Each visits the cells that hold any, the nearest
// first, in rounds that double the cells visited. It stops once a round has changed few of its best
// candidates. So it needs no tuning for a filter: where the matching rows are far away, or the
// cells say little about them, the rounds keep finding better ones until all have been seen.
#pragma once

#include "answers.h"
#include "cells.h"
#include "postings.h"
#include "shortlists.h"

namespace nearproof {

// Each query's tags, ascending: from `starts[query]` to `starts[query + 1]`. It has at least one.
struct QueryTags {
  const int64_t* starts;
  const uint32_t* names;

  Numbers of(size_t query) const { return {names + starts[query], names + starts[query + 1]}; }
};

struct TaggedPlan {
  const float* cell_bias;  // added to each cell's offset, to rank it
  float standard_errors;   // see cells.h
  int witnesses;           // the best candidates, of which a query's last round may change
  float replaced_share;    // this share
  // So many candidates within the codes' error of the k-th are near copies, or a blur, and say no
  // more about the cells than one does.
  int crowd;
  int shortlist;  // the candidates that are kept: at least the witnesses, and k
};

// `Work::crowded` gets the queries that might have found more with more witnesses and a longer
// shortlist.
Work search_tagged(const Model& model, const Cells& cells, const TaggedRows& tagged,
                   const TaggedPlan& plan, Batch vectors, QueryTags tags, size_t count,
                   Answers answers, int threads, size_t working_bytes);

}  // namespace nearproof
