// Random changes to a fuzz target's input, for the seeded property test. DamageBytes mostly reaches
// a parser's errors. The Edit functions keep the syntax valid, to reach the code behind the parser.
// Each may copy parts of `donor`, which is another seed of the same target.
#pragma once

#include <random>
#include <string>

namespace reprise::fuzz {

// Overwrites, removes or inserts bytes, truncates the input, or makes a number extreme.
void DamageBytes(std::string& input, const std::string& donor, std::mt19937& random);

// For input with JSON in it: changes the value of one object member, or removes or adds a member.
void EditJson(std::string& input, const std::string& donor, std::mt19937& random);

// For a Jinja template: replaces a literal or a filter, or inserts a tag.
void EditTemplate(std::string& input, const std::string& donor, std::mt19937& random);

// For a binary file: changes one byte slightly, so that all offsets stay valid.
void EditInPlace(std::string& input, const std::string& donor, std::mt19937& random);

}  // namespace reprise::fuzz
