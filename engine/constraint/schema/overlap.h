// Quick, conservative proofs that a conjunction has no value, or has none that meets a given
// schema. LogicExpander prunes alternatives with them. Without a proof, the answer is that such a
// value may exist.
#pragma once

#include <cstdint>

#include "engine/constraint/schema/conjunction.h"

namespace reprise::constraint {

class OverlapFinder {
 public:
  OverlapFinder(const ConjunctionLookup& lookup, Budget& budget)
      : lookup_(lookup), budget_(budget) {}

  // The conjunction's types (as Type bits) in which it may have a value.
  uint8_t NonEmptyTypes(const Conjunction& conjunction);
  // The conjunction's types in which it may have a value that some validator finds to meet
  // `schema`.
  uint8_t SharedTypes(const Conjunction& conjunction, const Schema& schema);
  // Whether a value that meets `values` may meet `schema` too.
  bool MayMeet(const Schemas& values, const Schema& schema);
  // Whether it is proved that no value meets all of `values`.
  bool IsEmpty(const Schemas& values);

 private:
  // How much deeper to search: `levels` into arrays and objects, and `links` through $ref, allOf
  // and anyOf.
  struct Reach {
    int levels = 3;
    int links = 16;
  };

  uint8_t SharedTypes(const Conjunction& conjunction, uint8_t types, const Schema& schema,
                      Reach reach);
  bool MayMeet(const Schemas& values, const Schema& schema, Reach reach);
  // `own` is the conjunction's side, and `other` the schema's.
  bool MayShareString(const StringRules& own, const StringRules& other);
  bool MayShareNumber(const ScalarRules& own, const NumberRules& other);
  bool MayShareArray(const Schemas& own, const Schema& other, Reach reach);
  bool MayShareObject(const Schemas& own, const Schema& other, Reach reach);

  bool HasString(const StringRules& rules);
  bool HasArray(const Schemas& containers);
  bool HasObject(const Schemas& containers);

  const ConjunctionLookup& lookup_;
  Budget& budget_;
};

}  // namespace reprise::constraint
