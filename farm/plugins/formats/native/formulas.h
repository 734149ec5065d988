// Evaluates the usual formulas as in_wheel/formulas.py does, and declines the rest.
#pragma once
#include "plan.h"

// A formula is a leaf and two more words, or an operation, its type and its operands.
enum { UNKNOWN, CONSTANT, NUMBER, EXTENT, STRIDE, CAST, FLOOR, CEIL, ADD, SUB, MUL, DIV, MOD, MIN, MAX, SAME, ABOVE };
enum { INT32, FLOAT32, FLOAT64 };

static bool leaf(const Call *call, const int32_t *words, double *value) {
    if (words[0] == CONSTANT) return __builtin_memcpy(value, words + 1, sizeof *value), true;
    const Argument *of = &call->arguments[words[1]];
    if (words[0] == NUMBER) return of->has_number && (*value = of->number, true);
    if (words[0] == EXTENT) return of->has_extents && (*value = of->buffer.dim[words[2]].extent, true);
    return of->has_strides && (*value = of->buffer.dim[words[2]].stride, true);
}

// Halide's is Euclidean, and 0 for a divisor of 0.
static int32_t modulo(int32_t a, int32_t b) {
    const int32_t size = b < 0 ? -b : b, rest = b ? a % size : 0;
    return rest < 0 ? rest + size : rest;
}

// Every value is under 2^31 in size, so a double holds it exactly and no integer has wrapped.
static bool evaluate(const Call *call, const int32_t **next, double *value) {
    const int32_t *words = *next, operation = words[0];
    if (operation == UNKNOWN) return false;
    if (operation <= STRIDE) return *next += 3, leaf(call, words, value) && __builtin_fabs(*value) <= INT32_MAX;
    double a, b = 0;
    *next += 2;
    if (!evaluate(call, next, &a) || (operation >= ADD && !evaluate(call, next, &b))) return false;
    const int32_t type = words[1], whole = (int32_t)a;
    switch (operation) {
    case FLOOR: a = whole - (whole > a); break;
    case CEIL: a = whole + (whole < a); break;
    case ADD: a += b; break;
    case SUB: a -= b; break;
    case MUL: a *= b; break;
    case DIV: a = type != INT32 ? a / b : b ? (a - modulo(whole, (int32_t)b)) / b : 0; break;
    case MOD: a = modulo(whole, (int32_t)b); break;
    case MIN: a = b < a ? b : a; break;
    case MAX: a = b > a ? b : a; break;
    case SAME: if (a != b) return false; break;
    case ABOVE: if (a <= b) return false; break;
    }
    if (type == FLOAT32) a = (float)a;
    if (!(__builtin_fabs(a) <= INT32_MAX)) return false;
    *value = type == INT32 ? (int32_t)a : a;
    return true;
}

// With no formula, `result` keeps its value.
static bool apply(const Call *call, int32_t formula, int32_t *result) {
    const int32_t *next = call->words + formula;
    double value;
    return !formula || (evaluate(call, &next, &value) && (*result = (int32_t)value, true));
}
