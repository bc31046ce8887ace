// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the command says: results on stdout, as text or as one line of JSON, and failures.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace rp::cli {

struct Value;
using Values = std::vector<Value>;
using Record = std::vector<std::pair<std::string, Value>>;

// A stand-in for Boost.JSON's value, whose headers would triple the time to compile each command.
struct Value {
    Value(std::nullptr_t) {}
    Value(bool truth) : held{truth} {}
    Value(std::unsigned_integral auto number) : held{uint64_t{number}} {}
    Value(double number) : held{number} {}
    Value(const char* text) : held{std::string{text}} {}
    Value(std::string text) : held{std::move(text)} {}
    Value(Values items) : held{std::move(items)} {}
    Value(Record fields) : held{std::move(fields)} {}

    std::variant<std::nullptr_t, bool, uint64_t, double, std::string, Values, Record> held;
};

std::string to_json(const Record& record);

// Thrown by a command, outside the loop's callbacks. `main` reports it and exits.
struct Failure {
    std::string error; // a stable word: rp_status_name's, or the command's own
    std::string message;
    Record details = {};       // further keys under --json
    bool reached_peer = false; // if not, another address of the same host is worth a try
    int exit_status = 1;
};

inline Failure usage_error(std::string message)
{
    return {.error = "usage", .message = std::move(message), .exit_status = 2};
}

// Writes a line to stdout at once.
void print_line(const std::string& line);
// Writes a line to stderr, with control characters made harmless.
void print_diagnostic(const std::string& line);
// The same for a thread that carries traffic: while stderr is full it drops lines, and later says how many.
void log_line(const std::string& line);
// Whether a write of a line would wait for the reader.
bool is_full(int descriptor);

std::string format(const char* pattern, ...) __attribute__((format(printf, 1, 2)));
std::string format_size(uint64_t bytes);   // "1 byte", "1025 bytes", "64 KiB"
std::string format_time(uint64_t time_ns); // "21.4 us", "1.50 s"

} // namespace rp::cli
